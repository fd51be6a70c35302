import type { FieldPath } from "../../plan/mistakes.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import type { PlanNode, Selector } from "../../plan/schema/nodes.ts";
import { KkError } from "../../shared/errors.ts";
import type { BundleContents } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { Blob } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import { type Arch, archOf } from "../../shared/values/arch.ts";
import { sameOsName } from "../../shared/values/os-release.ts";
import { formatVersion, type Version } from "../../shared/values/version.ts";
import type { ResolvedAddons } from "./addon.ts";
import type { Plan } from "./plan.ts";

/** A node of a plan, with the facts that the survey gathered from it. */
export interface Surveyed {
  readonly plan: Plan;
  readonly node: PlanNode;
  readonly facts: Facts;
}

/** What resolving found out about the whole fleet. With it, compiling needs no I/O. */
export interface Resolved {
  /** The release of containerd to write files for, where there is no node to ask. */
  readonly containerd?: Version;
  /** The IP address that other nodes use, by node name. */
  readonly addresses: ReadonlyMap<string, string>;
  /** All the addresses of each node that answers, with their prefix lengths. */
  readonly hostAddresses?: ReadonlyMap<string, readonly string[]>;
  readonly podSubnets: ReadonlyMap<string, readonly string[]>;
  /** Nodes that are leaving the plan, but that the others must reach until they are drained. */
  readonly departing?: readonly PlanNode[];
  /** For an etcd that runs apart, a member that answers and stays, or else the node that becomes the first. */
  readonly etcdSeed?: PlanNode;
  /** The blobs by artifact key. A plan's `files[N].source` that is not inlined has the key `files/N`. */
  readonly blobs: ReadonlyMap<string, Blob>;
  readonly bundle?: BundleContents;
  /** What kubeadm itself lists for its default registry, where its binary could be run. */
  readonly kubeadmImages?: readonly ImageRef[];
  readonly addons?: ResolvedAddons;
  /** For a plan with a bucket. */
  readonly backupSeal?: BackupSeal;
}

/** What a node needs to encrypt a backup, and the plan that goes into each. */
export interface BackupSeal {
  readonly salt: Uint8Array;
  readonly publicKey: Uint8Array;
  readonly sealedPlan: Uint8Array;
}

/** The node that is being compiled for, with all that the compiler knows while it makes that node's steps. */
export interface Target extends Surveyed {
  readonly resolved: Resolved;
}

export type ResolvedImages = Pick<Resolved, "kubeadmImages" | "addons">;

/** An image that some part of a plan calls for, under its publisher's name. */
export interface WantedImage {
  readonly source: ImageRef;
  /** The plan field that calls for it. */
  readonly field: FieldPath;
  neededOn(node: Surveyed): boolean;
}

export function blobOf({ resolved }: Target, key: string): Blob {
  const blob = resolved.blobs.get(key);
  if (blob) return blob;
  throw new KkError({
    code: "input-unreadable",
    message: `${key} was not provided`,
    remedy: "Apply the plan with kkctl.",
  });
}

export function archOfNode({ node, facts }: Surveyed): Arch {
  return archOf(facts.host?.arch ?? "") ?? node.arch ?? "amd64";
}

/** Whether a selector matches the node. An entry with no selector is for every node. */
export function selects(selector: Selector | undefined, { node, facts }: Surveyed): boolean {
  if (!selector) return true;
  const systems = [facts.host?.osId ?? "", ...(facts.host?.osLike ?? [])];
  return (
    (selector.nodes?.includes(node.name) ?? true) &&
    (selector.roles?.some((role) => node.roles.includes(role)) ?? true) &&
    (selector.os?.some((id) => systems.some((system) => sameOsName(system, id))) ?? true) &&
    Object.entries(selector.labels ?? {}).every(([key, value]) => node.labels[key] === value)
  );
}

export function hasJoined({ facts }: Surveyed): boolean {
  return facts.kubernetes?.joined ?? false;
}

/** Whether the node's kubelet or API server is of another release than the plan's. */
export function changesKubernetesVersion({ plan, facts }: Surveyed): boolean {
  const wanted = plan.spec.kubernetes && formatVersion(plan.spec.kubernetes.version);
  return [facts.kubernetes?.kubeletVersion, facts.kubernetes?.apiServerVersion].some((has) => has && has !== wanted);
}

/** The IP address that other nodes use for a node. */
export function addressOf({ resolved }: Target, node: PlanNode): string {
  return resolved.addresses.get(node.name) ?? node.internalAddress ?? node.address;
}

/** Every node that runs a kubelet, those on their way out included. */
export function clusterNodes({ plan, resolved }: Target): PlanNode[] {
  return [...plan.spec.nodes, ...(resolved.departing ?? [])].filter((node) => inCluster(plan, node));
}

/** A node's IP address, or in a dual-stack cluster its address of each family. */
export function addressesOf(target: Target, node: PlanNode): string[] {
  const dualStack = kubernetesOf(target.plan).network.podCIDR.length > 1;
  return [addressOf(target, node), ...(dualStack && node.internalAddressV6 ? [node.internalAddressV6] : [])];
}

/** Whether kkctl sets Kubernetes up on the node, which it does not on one that it has adopted. */
export function setsUpKubernetes(surveyed: Surveyed): boolean {
  return surveyed.plan.distribution?.manages(surveyed) ?? false;
}

/** Whether the node votes in etcd or serves the API, so that no two such nodes are disturbed at a time. */
export function holdsQuorum({ plan, node }: Pick<Surveyed, "plan" | "node">): boolean {
  return plan.distribution?.holdsQuorum(plan, node) ?? false;
}
