import type { Plan } from "../../compile/core/plan.ts";
import type { Recovery } from "../../compile/graph/recovery.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { KkError } from "../../shared/errors.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import type { ArtifactSource } from "../../supply/artifact-source.ts";
import type { AgentClient } from "../agents/pool.ts";
import type { PlanStore, StoredPlan } from "../store/plan-store.ts";

/** All that an operation may use while it looks at the fleet. */
export interface OperationContext {
  readonly stored?: StoredPlan;
  /** The revision number that the plan has, or will get if its checks pass. */
  readonly revision: number;
  /** Set if the run must leave the cluster's settings and add-ons alone. */
  readonly nodesOnly?: boolean;
  /** Set if the run builds a lost cluster again from a backup. */
  readonly recovery?: Recovery;
  /** Set if the findings are saved as a review or compared with one. The agents then fingerprint the steps' files. */
  readonly reviewing?: boolean;
  /** Set if nothing may be asked of a node or a server, and no program may run. */
  readonly recorded?: Recorded;
  readonly artifacts: ArtifactSource;
  readonly signal: AbortSignal;
  /** A client for a node's agent. Its calls fail unless the agent there is the one enrolled under the node's name. */
  agent(plan: Plan, node: PlanNode): Promise<AgentClient>;
  /** Tells the operator what is going on. */
  note(text: string): void;
}

/** Answers that were got earlier, in place of the I/O that goes through neither `agent` nor `artifacts`. */
export interface Recorded {
  addressOf(host: string): string;
  kubeadmImages(plan: Plan): readonly ImageRef[] | undefined;
}

/** A plan as it is stored when a run or a call begins, and the way to its nodes. */
export interface PlanState {
  readonly record: PlanRecord;
  readonly plans: PlanStore;
  readonly context: OperationContext;
  reviewKey(): Promise<Uint8Array>;
}

export function storedPlan({ stored }: OperationContext): StoredPlan {
  if (stored) return stored;
  throw new KkError({ code: "not-found", message: "no such plan has been applied", remedy: "See `kkctl status`." });
}

/** The plan as last applied, and as last applied to the end. A run that failed may have left nodes of either. */
function storedVersions(stored: StoredPlan | undefined): Plan[] {
  return stored ? [stored.plan, ...(stored.settled ? [stored.settled] : [])] : [];
}

/** Every known node of a stored plan, each listed once, under the newest version of the plan that has it. */
export function storedNodes(stored: StoredPlan | undefined, except: readonly PlanNode[] = []): [Plan, PlanNode[]][] {
  const seen = new Set(except.map(({ name }) => name));
  const versions = storedVersions(stored).map((plan) => [plan, plan.spec.nodes] as const);
  return [...versions, ...(stored?.ofFailedRevisions ?? [])].map(([plan, listed]) => {
    const nodes = listed.filter(({ name }) => !seen.has(name));
    for (const { name } of nodes) seen.add(name);
    return [plan, nodes];
  });
}
