import { debtOf } from "../../shared/debts.ts";
import { problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Surveyed } from "../compile/target.ts";
import { ConnectionFailed, REFUSED } from "../fleet/connection-failed.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import type { OperationContext } from "./operation.ts";
import { factsRequest } from "./preflight/index.ts";

const FACTS_TIMEOUT_MS = 30_000;

export interface Unreachable {
  readonly plan: Plan;
  readonly node: PlanNode;
  readonly problems: readonly Problem[];
  /** The host is up, and nothing listens on the agent's port. */
  readonly portClosed?: boolean;
}

export interface Survey {
  /** In the order asked for. */
  readonly found: readonly Surveyed[];
  readonly unreachable: readonly Unreachable[];
  /** Moves each node's clock in its facts on to now, keeping its skew. */
  advanceClocks(): void;
}

/** Asks every node for its facts, at once. */
export async function survey(plan: Plan, nodes: readonly PlanNode[], context: OperationContext): Promise<Survey> {
  const request = factsRequest(plan);
  const placements = new Map(context.stored?.record?.nodes.map((placed) => [placed.name, placed]));
  const skews = new Map<Facts, number>();
  const ask = async (node: PlanNode): Promise<Surveyed | Unreachable> => {
    try {
      const agent = await context.agent(plan, node);
      const asked = Date.now();
      const { facts } = await agent.getFacts(request, { signal: context.signal, timeoutMs: FACTS_TIMEOUT_MS });
      if (!facts?.host) throw new Error("the agent sent no facts");
      // A slow answer is not skew: only a time outside the call counts.
      const clock = Number(facts.host.clockUnixMs);
      skews.set(facts, clock - Math.min(Math.max(clock, asked), Date.now()));
      facts.debt = debtOf(facts, placements.get(node.name));
      return { plan, node, facts };
    } catch (caught) {
      const portClosed = caught instanceof ConnectionFailed && caught.reason === REFUSED;
      return { plan, node, problems: problemsOn(node.name, caught), portClosed };
    }
  };
  const answers = await Promise.all(nodes.map(ask));
  context.signal.throwIfAborted();
  return {
    found: answers.filter((answer) => "facts" in answer),
    unreachable: answers.filter((answer) => "problems" in answer),
    advanceClocks: (): void => {
      for (const [{ host }, skew] of skews) if (host) host.clockUnixMs = BigInt(Date.now() + skew);
    },
  };
}

export function factsByName(surveyed: readonly Surveyed[]): Map<string, Facts> {
  return new Map(surveyed.map(({ node, facts }) => [node.name, facts]));
}

export function asWarnings(unreachable: readonly Unreachable[], remedy: string): Problem[] {
  return unreachable.flatMap(({ problems }) => problems.map((found) => ({ ...found, remedy, warning: true })));
}
