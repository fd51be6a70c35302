import { create } from "@bufbuild/protobuf";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { hasFailure, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { AgentState, type NodeReach, NodeReachSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Call } from "../../shared/grpc/server.ts";
import type { Identity } from "../../shared/tls/identity.ts";
import { withDefaults } from "../../supply/bundle/defaults.ts";
import { ConnectionFailed, isAbsence, TIMED_OUT } from "../agents/connection-failed.ts";
import { addressOf, WrongAgent } from "../agents/directory.ts";
import type { AgentClient } from "../agents/pool.ts";
import { movedHostRefusals, refusals } from "../assess/plan-changes.ts";
import { openPlan } from "../runs/prepare.ts";
import type { LoadedRevision } from "../store/plan-store.ts";
import type { Api } from "./api.ts";

const REACH_TIMEOUT_MS = 30_000;
const RECENTLY_MS = 60_000;

/**
 * Finds which nodes have an agent that the coordinator can use, so that kkctl can install the rest. With no names, it
 * asks every node.
 */
export async function reachPlan(
  api: Api,
  sent: LoadedRevision,
  names: readonly string[],
  { signal, caller }: Call<Identity>,
): Promise<{ nodes: NodeReach[]; problems: Problem[] }> {
  const record = await api.store.plans.get(sent.plan.name);
  const { context, directory } = await openPlan(api, record, { signal, limitedTo: caller.plans });
  const { plan } = withDefaults(sent, context.stored?.input.bundle?.defaults);
  const problems = refusals(plan, context.stored);
  if (!hasFailure(problems)) problems.push(...(await movedHostRefusals(plan, context)));
  const wanted = new Set(names);
  const nodes = plan.spec.nodes.filter(({ name }) => wanted.size === 0 || wanted.has(name));
  const ids = directory.idsOf(plan);
  const placements = new Map(record.nodes.map((node) => [node.name, node]));

  // The run asks every node again before it changes any, so an agent that was just heard needs no call here.
  const archIfJustHeard = (node: PlanNode): string | undefined => {
    const [id, placement] = [ids.get(node.name), placements.get(node.name)];
    if (!id || !placement || !api.pool.isOpen({ ...addressOf(plan, node), id })) return undefined;
    const seen = api.observer.current(plan.name, placement);
    return seen?.reachable && Date.now() - Number(seen.lastSeenUnixMs) < RECENTLY_MS
      ? seen.facts?.host?.arch
      : undefined;
  };
  const reach = async (node: PlanNode): Promise<NodeReach> => {
    const [arch, enrolled] = [archIfJustHeard(node), ids.has(node.name)];
    const found = arch ? ready(node.name, arch) : await ask(node.name, directory.agent(plan, node), signal, enrolled);
    return { ...found, enrolled };
  };
  return { nodes: await Promise.all(nodes.map(reach)), problems };
}

/** Asks one agent. An absent agent is installed anew, so an enrolled one that may only be busy is asked twice. */
async function ask(node: string, agent: AgentClient, signal: AbortSignal, tryTwice: boolean): Promise<NodeReach> {
  try {
    const { facts } = await agent.getFacts({ archOnly: true }, { signal, timeoutMs: REACH_TIMEOUT_MS });
    return ready(node, facts?.host?.arch);
  } catch (caught) {
    if (tryTwice && caught instanceof ConnectionFailed && (caught.reason === TIMED_OUT || !isAbsence(caught))) {
      return ask(node, agent, signal, false);
    }
    const state = caught instanceof WrongAgent ? caught.state : AgentState.ABSENT;
    return create(NodeReachSchema, { node, state, problem: problemsOn(node, caught)[0] });
  }
}

function ready(node: string, arch: string | undefined): NodeReach {
  return create(NodeReachSchema, { node, state: AgentState.READY, arch });
}
