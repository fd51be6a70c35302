import type { RegistryAddress } from "../../shared/registry/reference.ts";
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
  { type, address }: RegistrySettings,
  draft: Draft,
): Host[] {
  const members = hostsWith(hosts, "registry");
  const [first] = members;
  if (type.text() && !first) draft.note(type, "has no host, so the registry is taken as existing");
  if (!first) return [...hosts];
  if (registry) giveAddress(registry, address?.text() ?? internalAddressOf(first), first.origin, draft);
  for (const { roles } of members) roles.delete("registry");
  draft.note(type, `is taken as a registry that exists on ${first.name}; nothing is installed for it`);
  return hosts.filter((host) => host.roles.size > 0 || !members.includes(host));
}
