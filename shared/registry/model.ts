import { clone, create } from "@bufbuild/protobuf";
import type { Source } from "../gen/kkctl/v1/common_pb.ts";
import { type RegistryEndpoint, RegistryEndpointSchema } from "../gen/kkctl/v1/registry_pb.ts";
import { formatHostPort, type HostPort, parseHostPort } from "../values/host.ts";
import type { ImageRef, RegistryAddress } from "./reference.ts";

export const ANY_REGISTRY = "*";
/** Stands in where a format needs a host and the plan allows none. */
export const NOWHERE_URL = "https://offline.invalid";

/** How to reach one host, as a mirror or in its own right. */
export interface KnownHost {
  readonly host: HostPort;
  readonly endpoint: RegistryEndpoint;
  /** Its entry under `registries`, if it has one. */
  readonly entry?: { readonly key: string; readonly source: Source };
  /** It is a mirror or the plan's image registry, which `"*"` does not catch. */
  readonly own: boolean;
  /** It may be contacted directly in an offline plan. */
  readonly onSite: boolean;
}

export interface Mirror {
  readonly address: RegistryAddress;
  readonly source: Source;
}

/** All that a plan says about where pulls go. Every back end's files are rendered from it. */
export interface RegistryModel {
  /** The hosts that the plan knows, by `host[:port]`. */
  readonly hosts: ReadonlyMap<string, KnownHost>;
  /** Each registry's mirrors, by `host[:port]` or `*`. */
  readonly mirrors: ReadonlyMap<string, readonly Mirror[]>;
  readonly offline: boolean;
}

/** One host that a pull tries. */
export interface Hop {
  readonly endpoint: RegistryEndpoint;
  readonly host: HostPort;
  /** The line that makes it a mirror. Absent for the image's own registry. */
  readonly mirror?: Source;
  readonly entry?: KnownHost["entry"];
}

const KUBERNETES_REGISTRIES = ["registry.k8s.io", "k8s.gcr.io"];

/** The names of a registry: Kubernetes' own has two. */
export function aliasesOf(registry: string): string[] {
  return KUBERNETES_REGISTRIES.includes(registry) ? [...new Set([registry, ...KUBERNETES_REGISTRIES])] : [registry];
}

export function sameRepository(a: ImageRef, b: ImageRef): boolean {
  return a.repository === b.repository && aliasesOf(formatHostPort(a.registry)).includes(formatHostPort(b.registry));
}

/** The `host[:port]` that serves a registry. Docker Hub's images are named after one host and served by another. */
export function authorityOf(host: HostPort): string {
  const name = formatHostPort(host);
  return name === "docker.io" ? "registry-1.docker.io" : name;
}

/** The hosts that a pull from `registry` tries, in order. It is empty if an offline plan forbids them all. */
export function routeOf(model: RegistryModel, registry: HostPort): Hop[] {
  const known = findHost(model, registry);
  const listed = aliasesOf(formatHostPort(registry)).find((name) => model.mirrors.has(name));
  const mirrors = listed === undefined && known?.own ? [] : mirrorHops(model, listed ?? ANY_REGISTRY);
  const origin = hopTo(model, { ...registry, path: "" });
  if (model.offline && (mirrors.length > 0 || !known?.onSite)) return mirrors;
  return distinct([...mirrors, origin]);
}

/** The route of each registry that needs its own, and under `"*"` the mirrors of all others, if the plan has a say. */
export function plannedRoutes(model: RegistryModel): Map<string, Hop[]> {
  const mirrored = [...model.mirrors.keys()].filter((key) => key !== ANY_REGISTRY).flatMap(aliasesOf);
  const names = [...new Set([...model.hosts.keys(), ...mirrored])].sort();
  const routes = new Map(names.map((name) => [name, routeOf(model, parseHostPort(name))]));
  const forAll = mirrorHops(model, ANY_REGISTRY);
  return forAll.length > 0 || model.offline ? routes.set(ANY_REGISTRY, forAll) : routes;
}

/** A host itself, with no mirror before it. */
export function hopTo(model: RegistryModel, { host, port, path }: RegistryAddress): Hop {
  const known = findHost(model, { host, port });
  const endpoint = known ? clone(RegistryEndpointSchema, known.endpoint) : create(RegistryEndpointSchema);
  endpoint.authority = authorityOf({ host, port });
  endpoint.prefix = path;
  return { endpoint, host: { host, port }, entry: known?.entry };
}

export function originOf({ plainHttp, authority }: RegistryEndpoint): string {
  return `${plainHttp ? "http" : "https"}://${authority}`;
}

/** What comes before `/<repository>/manifests/…`. */
export function apiRootOf(endpoint: RegistryEndpoint): string {
  return originOf(endpoint) + (endpoint.apiPath || `/v2${endpoint.prefix && `/${endpoint.prefix}`}`);
}

/** An endpoint's URL as containerd and k3s take it, in which a path stands for the whole API root. */
export function urlOf(endpoint: RegistryEndpoint): string {
  return endpoint.prefix ? apiRootOf(endpoint) : originOf(endpoint);
}

export function hasLogin({ username, identityToken }: RegistryEndpoint): boolean {
  return username !== "" || identityToken !== "";
}

function mirrorHops(model: RegistryModel, key: string): Hop[] {
  const mirrors = model.mirrors.get(key) ?? [];
  return distinct(mirrors.map(({ address, source }) => ({ ...hopTo(model, address), mirror: source })));
}

function findHost(model: RegistryModel, host: HostPort): KnownHost | undefined {
  return model.hosts.get(formatHostPort(host));
}

function distinct(hops: readonly Hop[]): Hop[] {
  const roots = hops.map(({ endpoint }) => apiRootOf(endpoint));
  return hops.filter(({ endpoint }, index) => roots.indexOf(apiRootOf(endpoint)) === index);
}
