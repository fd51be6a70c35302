import { ANY_REGISTRY, authorityOf } from "../../../shared/registry/model.ts";
import { parseRegistryAddress, type RegistryAddress } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { FieldPath } from "../../plan/plan.ts";
import type { Spec } from "../../plan/schema/document.ts";
import { ownRegistryAddress } from "../own-registry/scope.ts";

export interface RegistryEntry {
  readonly key: string;
  readonly host: RegistryAddress;
  readonly settings: Spec["registries"][string];
}

export function registryEntry(key: string, settings: RegistryEntry["settings"]): RegistryEntry {
  const host = parseRegistryAddress(key);
  return { key, settings, host: host.host === "registry-1.docker.io" ? { ...host, host: "docker.io" } : host };
}

export function registryEntries(spec: Spec): RegistryEntry[] {
  return Object.entries(spec.registries).map(([key, settings]) => {
    const entry = registryEntry(key, settings);
    const own = ownRegistryAddress(spec, entry.host.host);
    return own && !settings.address ? { ...entry, settings: { ...settings, address: own } } : entry;
  });
}

/** The mirrors and the image registry, with where each was written. */
export function ownAddresses(spec: Spec): { address: RegistryAddress; path: FieldPath }[] {
  const mirrors = Object.entries(spec.mirrors).flatMap(([key, list]) =>
    list.map((address, index) => ({ address, path: ["mirrors", key, index] })),
  );
  const { registry } = spec.images;
  return registry ? [...mirrors, { address: registry, path: ["images", "registry"] }] : mirrors;
}

export function mirrorKey(typed: string): string {
  return typed === ANY_REGISTRY ? typed : formatHostPort(parseRegistryAddress(typed));
}

/** The entry for a host. `name` and `name:443` are one host, and so are `name` and `name:80` over plain HTTP. */
export function entryFor(entries: readonly RegistryEntry[], address: RegistryAddress): RegistryEntry | undefined {
  const sameName = entries.filter(
    ({ host }) => authorityOf({ host: host.host }) === authorityOf({ host: address.host }),
  );
  return (
    sameName.find(({ host }) => host.port === address.port) ??
    sameName.find((entry) => {
      const usual = isPlain(entry) || address.scheme === "http" ? 80 : 443;
      return (entry.host.port ?? usual) === (address.port ?? usual);
    })
  );
}

export function isPlain({ host, settings }: RegistryEntry): boolean {
  return settings.plainHTTP || host.scheme === "http";
}
