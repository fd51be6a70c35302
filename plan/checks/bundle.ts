import { isIP } from "node:net";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Report } from "../mistakes.ts";
import { entryFor, isPlain, registryEntries } from "../model/registries.ts";
import { managerOf } from "../schema/bundle.ts";
import type { Spec } from "../schema/document.ts";
import { each, eachRepeat } from "./check.ts";

/** bcrypt ignores whatever a password has beyond this length. */
const MOST_PASSWORD_BYTES = 72;

/** Checks that a plan with a node of role `registry` gives that registry a name, a login and an address. */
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

export function bundleDistributionsAreValid({ bundle: { distributions } }: Spec, report: Report): void {
  const at = ["bundle", "distributions"];
  eachRepeat(
    distributions,
    ({ os, version }) => `${os} ${version}`,
    ({ os, version }, index) => report([...at, index], `${os} ${version} is listed twice`, "Merge the two entries."),
  );
  each(distributions, (distribution, index) => {
    if (managerOf(distribution) !== "dnf" || new Set(distribution.repositories.map(({ trusted }) => trusted)).size < 2)
      return;
    const message = "dnf does not tell which repository a package came from, so some cannot be trusted and others not";
    report([...at, index, "repositories"], message, "Give each a keyring, or trust them all.");
  });
}
