import { create } from "@bufbuild/protobuf";
import { problemsOn } from "../../shared/errors.ts";
import { AgentState, type NodeReach, NodeReachSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { ConnectionFailed, isAbsence, TIMED_OUT } from "../fleet/connection-failed.ts";
import { Directory, WrongAgent } from "../fleet/directory.ts";
import { addressOf } from "../fleet/placements.ts";
import type { AgentClient } from "../operations/operation.ts";
import type { Plan, PlanNode } from "../plan/index.ts";
import type { Api } from "./api.ts";

const REACH_TIMEOUT_MS = 30_000;
const RECENTLY_MS = 60_000;

/** Which nodes have an agent that the coordinator can use. kkctl installs the others. */
export async function reachNodes(api: Api, plan: Plan, record: PlanRecord, signal: AbortSignal): Promise<NodeReach[]> {
  const directory = new Directory(api.pool, await api.store.nodes.read());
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
  return Promise.all(
    plan.spec.nodes.map((node) => {
      const arch = archIfJustHeard(node);
      return arch ? ready(node.name, arch) : ask(node.name, directory.agent(plan, node), signal, ids.has(node.name));
    }),
  );
}

/** An absent agent is installed anew, so one that is known to exist and may only be busy gets a second chance. */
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
