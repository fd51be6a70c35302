import type { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { Blob, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { TaskGraph } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Client } from "../../shared/grpc/client.ts";
import type { ResolvedAddons } from "../compile/addons/planned.ts";
import type { Artifact } from "../compile/artifact.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";

export type AgentClient = Client<typeof AgentService>;

/** What the coordinator remembers of a plan. */
export interface StoredPlan {
  /** The newest revision that has reached any node and was not rolled back. */
  readonly revision: number;
  readonly plan: Plan;
  readonly input: PlanInput;
  /** The newest revision whose run succeeded. */
  readonly settled?: Plan;
  /** Its nodes as the failed revisions between those two had them. */
  readonly stragglers?: readonly [Plan, readonly PlanNode[]][];
  /** By node name: the revision that a node last reached, where that is an earlier one and is still kept. */
  readonly reached?: ReadonlyMap<string, Plan>;
  /** Pod subnets by node name. They are given once. */
  readonly podSubnets: ReadonlyMap<string, readonly string[]>;
  readonly record?: PlanRecord;
}

export interface ArtifactSource {
  /** The published digest, without fetching the content. */
  resolve(artifact: Artifact, plan: Plan, signal: AbortSignal): Promise<Blob>;
  /** The content's path, if it is in the cache. */
  cached(blob: Blob): Promise<string | undefined>;
  /** Puts the content in the cache unless it is there, and gives its path. */
  fetch(artifact: Artifact, blob: Blob, plan: Plan, signal: AbortSignal): Promise<string>;
  /** Puts the add-ons' charts in the cache, and finds their images. Helm comes from `helm`, if that is given. */
  addons(
    plan: Plan,
    provided: PlanInput["provided"],
    signal: AbortSignal,
    helm?: Pick<ArtifactSource, "resolve" | "fetch">,
  ): Promise<ResolvedAddons>;
  /** The published digest if it was ever resolved. It uses no network. */
  remembered(artifact: Artifact, plan: Plan): Promise<string | undefined>;
  /** Those of the digests whose content is not in the cache. */
  missing(digests: Iterable<string>): Promise<string[]>;
}

/** All that an operation may use while it looks at the fleet. */
export interface OperationContext {
  readonly stored?: StoredPlan;
  /** The number that the plan has, or will get if its checks pass. */
  readonly revision: number;
  /** The run must leave alone what the whole cluster shares. */
  readonly nodesOnly?: boolean;
  readonly artifacts: ArtifactSource;
  readonly signal: AbortSignal;
  /** Calls fail unless the agent at the node's address is the one that was enrolled under its name. */
  agent(plan: Plan, node: PlanNode): Promise<AgentClient>;
  /** Tells the operator what is going on. */
  note(text: string): void;
}

/** An operation's answer: reasons not to start, or the work to do. */
export interface Prepared {
  /** If any is not a warning, the run fails with nothing changed. */
  readonly problems: readonly Problem[];
  readonly graph: TaskGraph;
  /** By node name. The run's epoch must be above every one reported here. */
  readonly facts: ReadonlyMap<string, Facts>;
  /** Stored before the first task starts. */
  readonly podSubnets: ReadonlyMap<string, readonly string[]>;
  /** Down and skipped: their target revision advances if the run succeeds. */
  readonly skipped: readonly string[];
  /** Left out by `--limit`: their target revision stays. */
  readonly excluded: readonly string[];
  /** Forgotten if the run succeeds. They are nodes of the stored plan, and may have tasks. */
  readonly removed: readonly string[];
}
