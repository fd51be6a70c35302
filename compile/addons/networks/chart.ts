import { type Naming, nameImage } from "../../../plan/model/image-names.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { formatImageRef, parseImageRef } from "../../../shared/registry/reference.ts";
import type { Cidr } from "../../../shared/values/cidr.ts";
import type { PluginManifest } from "./manifest.ts";

export type Values = Readonly<Record<string, unknown>>;

/** What a plugin's values are made from. */
export interface PluginInput {
  readonly kubernetes: KubernetesSpec;
  readonly nodeCount: number;
  readonly controlPlaneAddresses: readonly string[];
  readonly hasInternalAddresses: boolean;
  /** The value that the distribution gives the labels of roles. */
  readonly roleLabelValue: string;
  /** The name that nodes pull for a published repository, with no tag. */
  repository(source: string): string;
}

/** A network plugin, as its makers' Helm chart installs it. */
export interface PluginChart {
  readonly repository: string;
  readonly chart: string;
  readonly namespace: string;
  /** The version that a plan gets by default. */
  readonly version: string;
  /** The oldest version that these values fit. */
  readonly oldestVersion: string;
  /** The oldest minor version of Kubernetes that the default version runs on. */
  readonly oldestKubernetes: number;
  /** The first version that these values no longer fit, where one is known. */
  readonly firstUnfitVersion?: string;
  /** Before this version Helm installs the chart's CRDs once, so it cannot go to another minor version. */
  readonly upgradesCrdsFrom?: string;
  /** The UDP port between nodes, and the dotted paths in `network.values` that could move or close it. */
  readonly tunnel: { readonly port: number; readonly settings: readonly string[] };
  /** Whether its pods get their addresses from their node's own subnet, given `network.values`. Else it has its own pools. */
  takesNodeSubnets?(own: Values): boolean;
  values(input: PluginInput): Values;
  /** The images that rendering the chart finds, by its version with a `v`. The default version must be here. */
  readonly renderedImages: Readonly<Partial<Record<string, readonly string[]>>>;
  /** Images that it starts later, which rendering cannot find. `tag` is the version with a `v`. */
  startedImages?(tag: string, own: Values): string[];
  /** Images for a feature that few use. They are listed and bundled, and not pulled. */
  spareImages?(tag: string): string[];
  /** Repositories for which the chart has one setting, so that renaming must keep them side by side. */
  readonly siblings?: readonly string[];
  /** Dotted paths that `network.values` may not set, as the image list would then be wrong. */
  readonly reserved?: readonly string[];
  /** Dotted paths in `network.values` that a running cluster must keep, each with the chart's default. */
  readonly fixedValues?: Values;
  /** The plugin's plain manifest, which `installFrom: manifest` asks for. */
  readonly manifest?: PluginManifest;
}

/** The interfaces that the reference bridge plugin makes. */
export const BRIDGE_INTERFACES = ["cni0", "veth????????"];

/** What passes between nodes where there is no tunnel. */
export const ROUTED = "packets with the pods' own addresses";

export function rangeOf(ranges: readonly Cidr[], family: 4 | 6): Cidr | undefined {
  return ranges.find((range) => range.family === family);
}

export function valueAtDotted(values: Values, path: string): unknown {
  return path.split(".").reduce<unknown>((parent, key) => (parent as Values | null | undefined)?.[key], values);
}

/** Splits a repository into its host and its path. */
export function splitHost(repository: string): [string, string] {
  const slash = repository.indexOf("/");
  return [repository.slice(0, slash), repository.slice(slash + 1)];
}

/** The name that nodes pull for a published repository, with no tag. */
export function namedRepository(source: string, naming: Naming): string {
  return formatImageRef({ ...nameImage(parseImageRef(source), naming), tag: undefined });
}

export function isFromManifest(kubernetes: KubernetesSpec | undefined): boolean {
  return kubernetes?.network.installFrom === "manifest";
}
