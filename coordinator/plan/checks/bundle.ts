import { isIP } from "node:net";
import { formatHostPort } from "../../../shared/values/host.ts";
import { entryFor, isPlain, registryEntries } from "../../compile/registry/entries.ts";
import type { Report } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";

/** bcrypt reads no more of a password. */
const MOST_PASSWORD_BYTES = 72;

export function ownRegistryIsDescribed(spec: Spec, report: Report): void {
  const [first, second] = spec.nodes.flatMap(({ roles }, index) => (roles.includes("registry") ? [index] : []));
  if (first === undefined) return;
  if (second !== undefined) {
    report(["nodes", second, "roles"], `nodes[${first}] is the registry already`, "Give one node the role.");
  }
  const { registry } = spec.images;
  if (!registry) {
    const remedy = "Set images.registry to the name and port that it should serve.";
    report(["nodes", first, "roles"], "the node is a registry, but the plan has no images.registry", remedy);
    return;
  }
  const name = formatHostPort(registry);
  const entry = entryFor(registryEntries(spec), registry);
  const { username, password, address } = entry?.settings ?? {};
  if (!entry || !username) {
    report(
      ["images", "registry"],
      `the registry ${name} has no login`,
      `Give registries."${name}" a username and password.`,
    );
    return;
  }
  if (typeof username === "string" && /[:\s]|^#/.test(username)) {
    report(
      ["registries", entry.key, "username"],
      "the registry cannot store this user name",
      "Leave out :, # and spaces.",
    );
  }
  if (typeof password === "string" && Buffer.byteLength(password) > MOST_PASSWORD_BYTES) {
    report(
      ["registries", entry.key, "password"],
      "the registry cannot store so long a password",
      "Use up to 72 bytes.",
    );
  }
  if (!address && !isIP(registry.host)) {
    report(
      ["nodes", first],
      `the IP address behind ${registry.host} is not known`,
      "Give the node an internalAddress.",
    );
  }
  const { cert, key } = spec.ownRegistry;
  if (!cert !== !key) report(["ownRegistry"], "the registry needs both a cert and its key", "Give both, or neither.");
  if (cert && (isPlain(entry) || registry.scheme === "http")) {
    report(
      ["ownRegistry", "cert"],
      `${name} is plain HTTP, so cert has no meaning`,
      "Remove cert and key, or use HTTPS.",
    );
  }
}
