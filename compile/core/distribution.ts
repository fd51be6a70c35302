import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { Blob } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { Artifact } from "./artifact.ts";
import type { Surveyed, Target } from "./target.ts";

/**
 * One way of making Kubernetes. The graph decides when each list of steps runs.
 * The sponsor is a control plane that is in the cluster and stays in it.
 */
export interface Distribution {
  /** Paths on a control plane, and on any node. */
  readonly adminKubeconfig: string;
  readonly nodeKubeconfig: string;
  /** Units that must stay up on a healthy node. */
  units(node: PlanNode): string[];
  artifacts(surveyed: Surveyed): Artifact[];

  /** Resources that a node has before it joins, and keeps. */
  install(target: Target): Step[];
  /** Resources that a node has once it has joined. */
  settle(target: Target): Step[];
  /** Actions on the sponsor that keep the cluster's own settings current. */
  configureCluster(sponsor: Target): Step[];

  create(first: Target): Step[];
  /** Runs on the sponsor just before `join`, which gets its outputs. */
  invite(sponsor: Target, asControlPlane: boolean): Step[];
  join(target: Target, sponsor: Target): Step[];

  /** What an upgrade can put on a node without disturbing it. */
  stage(target: Target): Step[];
  /** Runs before the node is drained and gets its new `install` steps. */
  upgrade(target: Target, isFirst: boolean): Step[];

  /** Runs on a node that leaves and still answers, just before `forget`. */
  retire?(surveyed: Surveyed): Step[];
  /** Runs on the sponsor, for a node that leaves, or whose name a new host takes over. */
  forget(sponsor: Target, node: PlanNode, replaced?: boolean): Step[];
  /** Removes the cluster from a node. Its resources are released afterwards. */
  reset(surveyed: Surveyed): Step[];

  /** On a node that runs etcd: saves a snapshot into the plan's backup folder. */
  backUp(target: Target): Step[];
  /**
   * Each phase ends on all nodes before the next begins. `token` is new for each restore. `releases` has, by node, an
   * archive of etcd whose program is to unpack the snapshot.
   */
  restore(snapshot: Blob, token: string, releases?: ReadonlyMap<string, Blob>): RestorePhase[];
  /** The archive that a member cannot restore without, if any. Left out where a restore can use none. */
  restoreRelease?(target: Target): Artifact | undefined;
  /** On a control plane or an etcd node, with the others untouched meanwhile. */
  renewCertificates(target: Target): Step[];
}

export interface RestorePhase {
  readonly name: string;
  /** Asked of every node of the cluster. */
  steps(target: Target): Step[];
}
