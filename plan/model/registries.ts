import { isIP } from "node:net";
import { create } from "@bufbuild/protobuf";
import { RegistryEndpointSchema } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import {
  ANY_REGISTRY,
  authorityOf,
  type KnownHost,
  type Mirror,
  type RegistryModel,
} from "../../shared/registry/model.ts";
import { parseRegistryAddress, type RegistryAddress } from "../../shared/registry/reference.ts";
import { formatHostPort, type HostPort } from "../../shared/values/host.ts";
import type { FieldPath } from "../mistakes.ts";
import type { ValidPlan } from "../plan.ts";
import type { Spec } from "../schema/document.ts";
import { type Text, textOf } from "../schema/fields.ts";
import type { PlanNode } from "../schema/nodes.ts";
import { registryNode } from "./nodes.ts";

/** One entry under `registries`, with its key parsed. */
export interface RegistryEntry {
  readonly key: string;
  readonly host: RegistryAddress;
  readonly settings: Spec["registries"][string];
}

/** Registries that are never inside an offline site. An entry for one of them only holds a login for exports. */
const PUBLIC_REGISTRIES = ["docker.io", "registry.k8s.io", "k8s.gcr.io", "quay.io", "ghcr.io", "gcr.io"];

export function registryEntry(key: string, settings: RegistryEntry["settings"]): RegistryEntry {
  const host = parseRegistryAddress(key);
  return { key, settings, host: host.host === "registry-1.docker.io" ? { ...host, host: "docker.io" } : host };
}

/** The entries under `registries`. The one for the plan's own registry has its node's address by default. */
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

/** A key under `mirrors` in its normal form: `host[:port]` or `*`. */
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

/** Builds the one model from which all registry settings are rendered, and which the registry proof tests. */
export function buildRegistryModel(
  plan: Pick<ValidPlan, "spec" | "locate">,
  readText: (value: Text) => string = textOf,
): RegistryModel {
  const read = (value: Text | undefined): string => (value === undefined ? "" : readText(value));
  const { mirrors, images, offline } = plan.spec;
  const entries = registryEntries(plan.spec);
  const own = ownAddresses(plan.spec).map(({ address }) => address);
  // containerd has rules of its own for loopback, which differ by version, so those hosts are spelled out too.
  const pulledFrom = images.prepull
    .map(({ image }): RegistryAddress => ({ ...image.registry, path: "" }))
    .filter((address) => isLoopback(address) || entryFor(entries, address));
  const addresses = [...entries.map(({ host }) => host), ...own, ...pulledFrom];

  const describe = (address: RegistryAddress): KnownHost => {
    const entry = entryFor(entries, address);
    const uses = own.filter((other) => formatHostPort(other) === formatHostPort(address));
    const plainHttp = (entry !== undefined && isPlain(entry)) || uses.some(({ scheme }) => scheme === "http");
    const { skipVerify, ca, clientCert, clientKey, username, password, identityToken } = entry?.settings ?? {};
    return {
      host: { host: address.host, port: address.port },
      endpoint: create(RegistryEndpointSchema, {
        authority: authorityOf(address),
        plainHttp,
        skipVerify,
        ca: read(ca),
        clientCert: read(clientCert),
        clientKey: read(clientKey),
        username: read(username),
        password: read(password),
        identityToken: read(identityToken),
      }),
      entry: entry && { key: entry.key, source: plan.locate("registries", entry.key) },
      own: uses.length > 0,
      onSite: uses.length > 0 || entry?.settings.address !== undefined || !PUBLIC_REGISTRIES.includes(address.host),
    };
  };

  return {
    offline,
    hosts: new Map(addresses.map((address) => [formatHostPort(address), describe(address)])),
    mirrors: new Map(
      Object.entries(mirrors).map(([key, list]) => [
        mirrorKey(key),
        list.map((address, index): Mirror => ({ address, source: plan.locate("mirrors", key, index) })),
      ]),
    ),
  };
}

/** Where other nodes reach this host name, if it is that of the plan's own registry. */
function ownRegistryAddress(spec: Spec, host: string): string | undefined {
  const node = host === spec.images.registry?.host && !isIP(host) ? registryNode(spec) : undefined;
  return node && (spec.ownRegistry.address ?? writtenAddress(node));
}

/** The IP address that other nodes use for a node, if the plan says it. */
export function writtenAddress({ internalAddress, address }: PlanNode): string | undefined {
  return internalAddress ?? (isIP(address) ? address : undefined);
}

function isLoopback({ host }: HostPort): boolean {
  return host === "localhost" || host === "::1" || /^127(\.\d+){3}$/.test(host);
}
