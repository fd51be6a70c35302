import { hasFailure, KkError, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { AgentState, type NodeReach } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type Arch, archOf } from "../../shared/values/arch.ts";
import type { CoordinatorClient } from "../connect/index.ts";
import type { LoadedPlan } from "../plan/index.ts";
import { shareJumps } from "./jumps.ts";

export interface EnsureOptions {
  readonly skipUnreachable?: boolean;
  /** Re-enrols agents that belong to another coordinator or node, or were revoked. */
  readonly takeOver?: boolean;
  /** Gets a line of progress. The default is standard error. */
  readonly note?: (line: string) => void;
}

/** Gives every node an agent that the coordinator can use, and returns the processor of each that has one. */
export async function ensureAgents(
  client: CoordinatorClient,
  loaded: LoadedPlan,
  options: EnsureOptions = {},
): Promise<Map<string, Arch>> {
  await shareJumps(client, loaded.plan);
  const reach = await client.reach({ plan: loaded.input });
  if (hasFailure(reach.problems)) throw new KkError(reach.problems);
  const unready = reach.nodes.filter(({ state }) => state !== AgentState.READY);
  const needed = unready.filter(({ state }) => state === AgentState.ABSENT || options.takeOver);
  const refusals = unready.filter((node) => !needed.includes(node)).map(problemOf);
  if (needed.length === 0 && refusals.length > 0) throw new KkError(refusals);
  if (needed.length === 0) return archesOf(reach.nodes);

  // SSH is slow to load, and most applies need none.
  const [{ installAgents }, { withLogins }] = await Promise.all([import("./fleet.ts"), import("./logins.ts")]);
  const note = options.note ?? ((line: string): void => void process.stderr.write(`${line}\n`));
  const names = new Set(needed.map(({ node }) => node));
  const nodes = loaded.plan.spec.nodes.filter(({ name }) => names.has(name));
  return archesOf(
    await withLogins(loaded.plan, (logins) =>
      installAgents(client, logins, loaded, nodes, refusals, { ...options, note }),
    ),
  );
}

function problemOf({ node, problem: found }: NodeReach): Problem {
  const remedy = "Run `kkctl apply --take-over`.";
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
