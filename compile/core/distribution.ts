import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Check } from "../../plan/checks/check.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { Advice } from "../../shared/errors.ts";
import type { ClusterRestore } from "../../shared/gen/kkctl/v1/backup_pb.ts";
import type { Blob, Change, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { QuorumCheckSchema } from "../../shared/gen/kkctl/v1/etcd_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { NetworkPlugin } from "./addon.ts";
import type { Artifact } from "./artifact.ts";
import type { Plan } from "./plan.ts";
import type { ContainerRuntime } from "./runtime.ts";
import type { ResolvedImages, Surveyed, Target, WantedImage } from "./target.ts";

/**
 * One way of making Kubernetes. The task graph decides when each list of steps runs. The primary control plane is one
 * that is in the cluster and stays in it.
 */
export interface Distribution {
  // What it is

  /** The path of the administrator's kubeconfig on a control plane. */
  readonly adminKubeconfig: string;
  /** The path of the kubelet's kubeconfig on any node. */
  readonly nodeKubeconfig: string;
  /** The runtime that it brings, if it has its own. */
  readonly runtime?: ContainerRuntime;
  /** The network plugin that it runs itself in place of the chosen one, if any. */
  ownNetwork?(spec: Spec): NetworkPlugin | undefined;
  /** What stands in front of several control planes where the plan names no balancer. */
  readonly defaultBalancer: "haproxy" | "none";
  /** The API servers' port, if it does not follow from the plan. */
  readonly apiServerPort?: number;
  /** The value of the labels `node-role.kubernetes.io/ROLE`. */
  readonly roleLabelValue: string;
  /** The units and static pods whose restart takes a member of etcd down. */
  readonly etcdServices: readonly string[];
  /** The static pods that its steps restart, and wait for themselves. */
  readonly staticPods: readonly string[];
  /** Units that must stay up on a healthy node. */
  units(node: Pick<PlanNode, "roles">): string[];
  /** Where etcd's data is, if a field of the plan says so. */
  etcdDataFolder(kubernetes: KubernetesSpec): string | undefined;
  artifacts(surveyed: Surveyed): Artifact[];
  images(spec: Spec, resolved?: ResolvedImages): WantedImage[];
  /** The image to give the runtime for pods' sandboxes, unless the distribution sees to that itself. */
  sandboxImage?(target: Target): string;
  /** An image that every node has and whose program only waits, for the network check's pods. */
  idleImage(target: Target): string;

  // How it judges a node

  /** Whether this distribution is the one that the node has joined with. */
  runsOn(facts: Facts): boolean;
  /** Whether a node that has joined is in a cluster that kkctl looks after. */
  isMember(facts: Facts): boolean;
  /** Whether Kubernetes on the node, with all that it needs of the host, is kkctl's to set up. */
  manages(surveyed: Surveyed): boolean;
  /** Whether the node's runtime must keep its release, and the settings that its kubelet and network rely on. */
  keepsRuntime?(surveyed: Surveyed): boolean;
  /** Whether the node votes in etcd or serves the API. No two such nodes are disturbed at a time. */
  holdsQuorum(plan: Plan, node: PlanNode): boolean;
  /** How a quorum check on the node finds its member of etcd. */
  quorumMember(target: Target): MessageInitShape<typeof QuorumCheckSchema>["member"];
  /** Describes a change in other words, where the agent's would mislead. */
  reword?(change: Change, target: Target): Change | undefined;

  // What it refuses

  /** Rules for its plan fields. They run for every plan, whichever distribution that has. */
  readonly checks: readonly Check[];
  /** Mistakes and warnings that need no node, and that must not keep a stored plan from opening. */
  planProblems(plan: Plan): Problem[];
  /** What its release cannot do for the plan. Such a plan is still valid and renders, and is not applied. */
  releaseProblems?(plan: Plan): Problem[];
  nodeProblems(target: Target): Problem[];
  /** Refuses changes that a running cluster cannot follow. `before` is the plan as it was last applied, if known. */
  changeRefusals(plan: Plan, before: Plan | undefined, found: readonly Surveyed[]): Problem[];
  /** What to do with a host on which something other than kkctl has set this distribution up. */
  readonly foreignHostRemedy: string;
  /** How to waive a preflight check that the distribution makes too, and whether the plan does. */
  waiver?(
    check: "memory-low" | "cpus-low",
    kubernetes: KubernetesSpec,
  ): { readonly how: string; readonly isGiven: boolean };
  /** Why kkctl does not restore this cluster, if it does not. */
  readonly restoreRefusal?: Advice;

  // Its steps

  /** Resources that a node has before it joins, and keeps. */
  install(target: Target): Step[];
  /** Resources that a node has once it has joined. */
  settle(target: Target): Step[];
  /** Actions on the primary that keep the cluster's own settings current. */
  configureCluster(primary: Target): Step[];
  /** Actions on the primary that spread the cluster's own pods, once nodes have joined or come back from a drain. */
  spreadPods?(primary: Target): Step[];
  /** Makes the cluster on its first control plane. */
  create(first: Target): Step[];
  /** Runs on the primary just before `join`, which gets its outputs. */
  invite(primary: Target, asControlPlane: boolean): Step[];
  join(target: Target, primary: Target): Step[];
  /** The steps for an etcd that runs apart from the control planes, if the distribution allows one. */
  readonly dedicatedEtcd?: DedicatedEtcd;
  /** What an upgrade can put on a node without disturbing it. */
  stage(target: Target): Step[];
  /** Runs before the node is drained and gets its new `install` steps. */
  upgrade(target: Target, isFirst: boolean): Step[];
  /** Runs once the node has those steps and is Ready, before the next node is touched. A retry runs it again. */
  awaitUpgrade?(target: Target): Step[];
  /** Runs on a node that leaves and still answers, just before `forget`. */
  retire?(surveyed: Surveyed): Step[];
  /** Runs on the primary, for a node that leaves, or whose name a new host takes over. */
  forget(primary: Target, node: PlanNode, replaced?: boolean): Step[];
  /** Removes the cluster from a node. Its resources are given up afterwards. */
  reset(surveyed: Surveyed): Step[];
  /** Saves a snapshot into the plan's backup folder, on a node that runs etcd. */
  backUp(target: Target): Step[];
  /**
   * The phases that restore etcd from a snapshot. Each phase ends on all nodes before the next begins. `token` is new
   * for each restore. `releases` has, by node, an archive of etcd whose program is to unpack the snapshot.
   */
  restore(snapshot: Blob, token: string, releases?: ReadonlyMap<string, Blob>): RestorePhase[];
  /** The steps that bring a lost cluster back: in place of `create`, and for each node that has survived. */
  recover?(first: Target, backup: ClusterRestore): { readonly create: Step[]; refresh(survivor: Target): Step[] };
  /** The archive that a member cannot restore without, if any. It is left out where a restore can use none. */
  restoreRelease?(target: Target): Artifact | undefined;
  /** Renews the certificates of a control plane or an etcd node. The other nodes are left alone meanwhile. */
  renewCertificates(target: Target): Step[];
}

/** An etcd that runs under systemd. The seed is a member that is running, or else the node that becomes the first. */
export interface DedicatedEtcd {
  /** Runs on the seed just before `enter`, which gets its outputs. */
  shareCa(seed: Target): Step[];
  /** Makes a node a member, or gives a control plane its way into etcd. */
  enter(target: Target, seed: Target): Step[];
  /** Whether a change of this step replaces etcd's program, which cannot be rolled back. */
  isUpgradedBy(step: Step): boolean;
}

export interface RestorePhase {
  readonly name: string;
  /** A node's steps in this phase. It is called for every node of the cluster. */
  steps(target: Target): Step[];
}
