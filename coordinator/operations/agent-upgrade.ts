import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import type { UpgradeAgentsOperation } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { someOf } from "../../shared/words.ts";
import { type OperationContext, storedNodes, storedPlan } from "../assess/context.ts";
import { notStarted, type Prepared } from "./prepared.ts";

/**
 * Plans an upgrade of agents: one as a canary, then the rest in waves. A failed one falls back, so none is reverted.
 */
export async function prepareAgentUpgrade(
  { agents, batch }: UpgradeAgentsOperation,
  context: OperationContext,
): Promise<Prepared> {
  const known = new Set(storedNodes(storedPlan(context)).flatMap(([, nodes]) => nodes.map(({ name }) => name)));
  const named = agents.map(({ node }) => node);
  const unknown = named.filter((node) => !known.has(node));
  if (unknown.length > 0) {
    throw new KkError({
      code: "not-found",
      message: `the plan has no node ${someOf(unknown)}`,
      remedy: "See `kkctl agent list`.",
    });
  }
  if (new Set(named).size < named.length || agents.some(({ digests }) => Object.keys(digests).length === 0)) {
    const remedy = "Name each node once, with the digests of its release.";
    throw new KkError({ code: "usage", message: "a node is named twice, or has no release", remedy });
  }
  const tasks = agents.map(({ node, digests: agentRelease }, index) => {
    const wave = Math.ceil(index / Math.max(batch, 1));
    return { id: `agent/${node}`, node, phase: "agent", wave, critical: true, agentRelease };
  });
  return { ...notStarted([]), graph: create(TaskGraphSchema, { tasks }) };
}
