import type { RegistryAddress } from "../shared/registry/reference.ts";
import { formatHostPort } from "../shared/values/host.ts";
import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";
import { type Host, hostsWith, internalAddressOf } from "./hosts.ts";
import { giveAddress } from "./registries.ts";

interface RegistrySettings {
  readonly type: Field;
  readonly dataDir: Field;
  /** The address in front of several hosts. */
  readonly address?: Field;
  /** Whether the file says that KubeKey did not install it. */
  readonly exists?: boolean;
}

/** Gives the registry's name the address of its host, and returns the hosts that stay in the plan. */
export function importRegistryHosts(
  hosts: readonly Host[],
  registry: RegistryAddress | undefined,
  { type, dataDir, address, exists }: RegistrySettings,
  draft: Draft,
): Host[] {
  const members = hostsWith(hosts, "registry");
  const [first] = members;
  const isHarbor = type.text()?.toLowerCase().startsWith("harbor");
  if (!first || !registry) {
    if (type.given) draft.note(type, "has no host, so the registry is taken as existing");
  } else {
    giveAddress(registry, address?.text() ?? internalAddressOf(first), first.origin, draft);
    const reason = whyNoOwnRegistry(registry, members.length, draft);
    if (isHarbor || exists) {
      const text = `names a registry that ${isHarbor ? "is Harbor" : "has no type"}; it is taken as existing, and none is installed`;
      draft.remark("note", isHarbor ? type : first.origin, text);
    } else if (reason === undefined) {
      draft.copy("ownRegistry.dataDir", dataDir);
      draft.remark("note", first.origin, "gets a registry from kkctl; if one runs there already, take the role out");
      return [...hosts];
    } else {
      draft.remark("differs", first.origin, `gets no registry from kkctl, so one must run there already: ${reason}`);
    }
  }
  for (const { roles } of members) roles.delete("registry");
  return hosts.filter((host) => host.roles.size > 0 || !members.includes(host));
}

function whyNoOwnRegistry(registry: RegistryAddress, hostCount: number, draft: Draft): string | undefined {
  const has = (key: string): boolean => draft.get(["registries", formatHostPort(registry), key]) !== undefined;
  if (hostCount > 1) return "kkctl runs one only on a single host";
  if (draft.get("images.registry") === undefined)
    return "kkctl runs one only if the cluster's images are named after it";
  if (has("ca")) return "kkctl runs one only with a CA that it makes, or with ownRegistry.cert";
  return has("username") ? undefined : "kkctl runs one only if the file gives it a user name and password";
}
