import type { RegistryAddress } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Draft, Surroundings } from "../draft.ts";
import { type Field, firstGiven } from "../field.ts";
import type { Host } from "../hosts.ts";
import {
  addressIn,
  formatAddress,
  importAccess,
  importCertsPath,
  importInsecure,
  importMirrors,
  type ListFolder,
} from "../registries.ts";
import { importRegistryHosts } from "../registry-hosts.ts";
import { CN_REGISTRY, importImageNames } from "./image-names.ts";

const DEFAULT_REGISTRY = { host: "dockerhub.kubekey.local", path: "" };

/** Imports `spec.registry`, and returns the hosts that stay in the plan. */
export function importRegistry(spec: Field, hosts: readonly Host[], surroundings: Surroundings, draft: Draft): Host[] {
  const registry = spec.get("registry");
  const own = addressIn(registry.get("privateRegistry"));
  const mirrors = registry.get("registryMirrors");
  importAuths(registry.get("auths"), surroundings.listFolder, draft);
  importInsecure(registry.get("insecureRegistries"), mirrors, draft);
  importNames(registry, own, surroundings.zone === "cn", draft);
  importMirrors(mirrors, draft);
  for (const entry of registry.get("remoteMirrors").entries()) {
    const endpoint = entry.get("endpoint");
    const [upstream, address] = [addressIn(entry, String(entry.key)), addressIn(endpoint)];
    if (upstream && address) draft.add(["mirrors", formatHostPort(upstream)], formatAddress(address), endpoint);
  }
  draft.copy("containerd.dataDir", firstGiven(registry.get("containerdDataDir"), registry.get("dataRoot")));
  const settings = { type: registry.get("type"), dataDir: registry.get("registryDataDir") };
  return importRegistryHosts(hosts, own ?? DEFAULT_REGISTRY, settings, draft);
}

export function importAuths(auths: Field, listFolder: ListFolder, draft: Draft): void {
  for (const auth of auths.entries()) {
    const address = addressIn(auth, String(auth.key));
    if (address) importAuth(address, auth, auth.get("skipTLSVerify"), listFolder, draft);
  }
}

/** Imports one registry's login and certificates. The Cluster API provider has the same keys, but for skip-verify. */
export function importAuth(
  address: RegistryAddress,
  auth: Field,
  skipVerify: Field,
  list: ListFolder,
  draft: Draft,
): void {
  const access = {
    username: auth.get("username"),
    password: auth.get("password"),
    plainHTTP: auth.get("plainHTTP"),
    skipVerify,
    ca: auth.get("caFile"),
    clientCert: auth.get("certFile"),
    clientKey: auth.get("keyFile"),
  };
  importAccess(address, access, draft);
  importCertsPath(address, auth.get("certsPath"), list, draft);
}

function importNames(registry: Field, own: RegistryAddress | undefined, inCn: boolean, draft: Draft): void {
  const origin = registry.get("privateRegistry");
  const renaming = [registry.get("namespaceOverride"), registry.get("namespaceRewrite")].filter(({ given }) => given);
  const isK3s = draft.get("kubernetes.distribution") === "k3s";
  if (own && isK3s) importK3sMirror(own, origin, draft);
  if (inCn && !isK3s && (!own || own.host === CN_REGISTRY)) {
    importImageNames(registry, { host: CN_REGISTRY, path: "" }, true, draft);
    draft.note(
      origin,
      `is ${CN_REGISTRY}, as KKZONE is cn; binaries still come from their publishers or \`downloads\``,
    );
  } else if (own) {
    importImageNames(registry, own, false, draft);
  } else {
    for (const field of renaming) draft.note(field, "has no effect without a privateRegistry");
  }
}

/** With k3s the private registry was also a mirror of docker.io, and unverified unless it had an entry in `auths`. */
function importK3sMirror(own: RegistryAddress, origin: Field, draft: Draft): void {
  const entry = ["registries", formatHostPort(own)];
  draft.add(["mirrors", "docker.io"], formatAddress(own), origin);
  if (own.scheme === "http" || draft.get(entry) !== undefined) return;
  draft.set([...entry, "skipVerify"], true, origin);
  draft.note(origin, "has no entry in auths, which with k3s means that its certificate is not verified");
}
