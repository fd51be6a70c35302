import type { CoordinatorClient } from "../../client/connect.ts";
import { nodesInScope, servesCluster } from "../../plan/model/nodes.ts";
import { setsClockOf } from "../../plan/model/time.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { hasFailure, KkError, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { AgentState, type NodeReach } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type Arch, archOf } from "../../shared/values/arch.ts";
import type { LoadedPlan } from "../../supply/plan-files/read-plan.ts";
import { shareJumps } from "./jumps.ts";

export interface EnsureOptions {
  /** The selectors of `--limit`. kkctl logs in to no other host. */
  readonly limit?: readonly string[];
  readonly skipUnreachable?: boolean;
  /** Re-enrols agents that belong to another coordinator or node, or were revoked. */
  readonly takeOver?: boolean;
}

/** Gives every node an agent that the coordinator can use, and returns the processor of each that has one. */
export async function ensureAgents(
  client: CoordinatorClient,
  loaded: LoadedPlan,
  options: EnsureOptions = {},
): Promise<Map<string, Arch>> {
  const { plan, input } = loaded;
  const { limit = [], skipUnreachable, takeOver } = options;
  const scope = nodesInScope(plan, limit);
  await shareJumps(client, plan, scope);
  // A run asks all of a cluster for its facts, whatever the limit, and compiles for the processors that it finds.
  const asked = limit.length > 0 ? [...scope, ...plan.spec.nodes.filter((node) => servesCluster(plan, node))] : [];
  const reach = await client.reach({ plan: input, nodes: asked.map(({ name }) => name) });
  if (!reach.preparesSite) {
    const remedy = "Upgrade the coordinator first, or use the kkctl of its own release.";
    throw new KkError({ code: "usage", message: "the coordinator is of an earlier release than this kkctl", remedy });
  }
  if (hasFailure(reach.problems)) throw new KkError(reach.problems);

  const byName = new Map(reach.nodes.map((found) => [found.node, found]));
  const needed: { node: PlanNode; reach: NodeReach }[] = [];
  const refusals: Problem[] = [];
  for (const node of scope) {
    const found = byName.get(node.name);
    if (!found || found.state === AgentState.READY) continue;
    if (found.state === AgentState.CLOCK_SKEW) {
      if (setsClockOf(plan.spec, node)) needed.push({ node, reach: found });
      else if (!skipUnreachable) refusals.push(problemOf(found));
    } else if (found.state === AgentState.ABSENT || takeOver) needed.push({ node, reach: found });
    else refusals.push(problemOf(found));
  }
  if (needed.length === 0 && refusals.length > 0) throw new KkError(refusals);
  if (needed.length === 0) return archesOf(reach.nodes);

  // SSH is slow to load, and most applies need none.
  const [{ installAgents }, { withLogins }] = await Promise.all([import("./agents.ts"), import("./logins.ts")]);
  const mended = await withLogins(plan, (logins) =>
    installAgents({ client, logins, loaded }, needed, refusals, options),
  );
  return archesOf([...reach.nodes, ...mended]);
}

function problemOf({ node, problem: found }: NodeReach): Problem {
  const remedy = "Apply the plan with --take-over.";
  return {
    ...(found ?? problem({ code: "agent-foreign", message: "the agent cannot be used", remedy })),
    nodes: [node],
  };
}

function archesOf(nodes: readonly NodeReach[]): Map<string, Arch> {
  return new Map(
    nodes.flatMap(({ node, arch }) => {
      const known = archOf(arch);
      return known ? [[node, known] as const] : [];
    }),
  );
}
