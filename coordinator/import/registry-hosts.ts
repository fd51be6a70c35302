import type { RegistryAddress } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";
import { type Host, hostsWith, internalAddressOf } from "./hosts.ts";
import { giveAddress } from "./registries.ts";

interface RegistrySettings {
  readonly type: Field;
  readonly dataDir: Field;
  /** In front of several hosts. */
  readonly address?: Field;
}

/** Gives the registry's name the address of its host, and returns the hosts that stay in the plan. */
export function importRegistryHosts(
  hosts: readonly Host[],
  registry: RegistryAddress | undefined,
  { type, dataDir, address }: RegistrySettings,
  draft: Draft,
): Host[] {
  const members = hostsWith(hosts, "registry");
  const [first] = members;
  const isHarbor = type.text()?.toLowerCase().startsWith("harbor");
  if (!first || !registry) {
    if (type.given) draft.note(type, "has no host, so the registry is taken as existing");
  } else {
    giveAddress(registry, address?.text() ?? internalAddressOf(first), first.origin, draft);
    const reason = isHarbor ? "is Harbor" : whyNotOurs(registry, members.length, draft);
    if (reason === undefined) {
      draft.copy("ownRegistry.dataDir", dataDir);
      draft.remark("note", first.origin, "gets a registry from kkctl; if one runs there already, take the role out");
      return [...hosts];
    }
    draft.remark(
      "note",
      isHarbor ? type : first.origin,
      `names a registry that ${reason}; it is taken as existing, and none is installed`,
    );
  }
  for (const { roles } of members) roles.delete("registry");
  return hosts.filter((host) => host.roles.size > 0 || !members.includes(host));
}

function whyNotOurs(registry: RegistryAddress, hostCount: number, draft: Draft): string | undefined {
  const has = (key: string): boolean => draft.get(["registries", formatHostPort(registry), key]) !== undefined;
  if (hostCount > 1) return "spans several hosts";
  if (draft.get("images.registry") === undefined) return "the cluster's images are not named after";
  if (has("ca")) return "has a CA already";
  return has("username") ? undefined : "has no login, which one run by kkctl needs";
}
