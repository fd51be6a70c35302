import type { Plan } from "../../compile/core/plan.ts";
import { unmatchedEntryWarnings } from "../../compile/preview/validate.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { problem, toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { StoredPlan } from "../store/plan-store.ts";
import { type OperationContext, storedNodes } from "./context.ts";

const LOOK_TIMEOUT_MS = 30_000;

/**
 * Refuses changes to a stored plan that would destroy something by omission, such as a node or the cluster. Removed
 * nodes are checked only if `options` is given.
 */
export function refusals(plan: Plan, stored: OperationContext["stored"], options?: ApplyOptions): Problem[] {
  const omitted = storedNodes(stored, plan.spec.nodes).flatMap(([, nodes]) => nodes);
  if (stored && !sharesAddress(plan, stored) && movedNodes(plan, stored).length === 0) return [nameTaken(plan)];
  return [
    ...(stored ? droppedCluster(plan, stored) : []),
    ...(plan.distribution?.releaseProblems?.(plan) ?? []),
    ...unmatchedEntryWarnings(plan),
    ...renamed(plan, stored, omitted),
    ...(options ? removals(plan, omitted, options) : []),
  ];
}

function placeOf(plan: Plan, { address, agentPort }: PlanNode): string {
  return `${address} ${agentPort ?? plan.spec.agent.port}`;
}

function sharesAddress(plan: Plan, stored: StoredPlan): boolean {
  const known = new Set(stored.plan.spec.nodes.map((node) => placeOf(stored.plan, node)));
  return plan.spec.nodes.some((node) => known.has(placeOf(plan, node)));
}

/** The nodes that keep their name, and whose agent is now to be reached somewhere else. */
function movedNodes(plan: Plan, stored: StoredPlan): { node: PlanNode; was: PlanNode }[] {
  const earlier = new Map(stored.plan.spec.nodes.map((node) => [node.name, node]));
  return plan.spec.nodes.flatMap((node) => {
    const was = earlier.get(node.name);
    return was && placeOf(stored.plan, was) !== placeOf(plan, node) ? [{ node, was }] : [];
  });
}

/**
 * Refuses a node's new address if its agent still answers at the old one. The new address would get a new agent, and
 * the host that has the plan's files and workloads would be forgotten.
 */
export async function movedHostRefusals(plan: Plan, context: OperationContext): Promise<Problem[]> {
  const { stored, signal } = context;
  if (!stored) return [];
  const look = async (version: Plan, node: PlanNode): Promise<"there" | "silent" | "another"> => {
    try {
      await (await context.agent(version, node)).getFacts({ archOnly: true }, { signal, timeoutMs: LOOK_TIMEOUT_MS });
      return "there";
    } catch (caught) {
      return toKkError(caught).code === "unreachable" ? "silent" : "another";
    }
  };
  const moves = await Promise.all(
    movedNodes(plan, stored).map(async ({ node, was }) => {
      // With only a new port for its agent, the host is the same. kkctl checks that as it moves the agent.
      const found = loginOf(plan, node) === loginOf(stored.plan, was) ? "there" : await look(plan, node);
      return { node, was, found, stayed: found === "silent" && (await look(stored.plan, was)) === "there" };
    }),
  );
  if (moves.length > 0 && !sharesAddress(plan, stored) && moves.every(({ found }) => found !== "there")) {
    return [nameTaken(plan)];
  }
  return moves
    .filter(({ stayed }) => stayed)
    .map(({ node, was }) =>
      problem({
        code: "change-refused",
        message: `the node ${node.name} still answers at ${was.address}, and not at its new address, ${node.address}`,
        remedy: `Correct the address. To replace the host, take the node out and apply with --remove-node ${node.name}, then add it again.`,
        nodes: [node.name],
        source: plan.locate("nodes", plan.spec.nodes.indexOf(node), "address"),
      }),
    );
}

function loginOf(plan: Plan, { address, ssh }: PlanNode): string {
  return `${address} ${ssh?.port ?? plan.spec.ssh.port ?? 22}`;
}

function nameTaken(plan: Plan): Problem {
  return problem({
    code: "change-refused",
    message: `a plan named ${plan.name} exists, and this one shares no host with it`,
    remedy:
      "If the hosts have only moved, keep the nodes' names and see that their agents answer at the new addresses. " +
      `If they are others, give this plan another metadata.name, or first run: kkctl reset --confirm ${plan.name} --skip-unreachable`,
    source: plan.locate("nodes"),
  });
}

function droppedCluster(plan: Plan, stored: StoredPlan): Problem[] {
  if (plan.spec.kubernetes || !stored.plan.spec.kubernetes) return [];
  return [
    problem({
      code: "change-refused",
      message: `the plan ${plan.name} has a cluster, and this one leaves out spec.kubernetes`,
      remedy: `Put it back. To remove the cluster, run: kkctl reset --confirm ${plan.name}`,
      source: plan.locate(),
    }),
  ];
}

function renamed(plan: Plan, stored: StoredPlan | undefined, omitted: readonly PlanNode[]): Problem[] {
  // A node that the plan had already may move to the address of one that leaves.
  const known = new Set(stored?.plan.spec.nodes.map(({ name }) => name));
  const former = new Map(omitted.map((node) => [placeOf(plan, node), node.name]));
  return plan.spec.nodes.flatMap((node, index) => {
    const name = former.get(placeOf(plan, node));
    if (name === undefined || known.has(node.name)) return [];
    return problem({
      code: "change-refused",
      message: `the host at ${node.address} is the node ${name}, and cannot be renamed to ${node.name} in place`,
      remedy: `Take it out and apply with --remove-node ${name}, then add it under the new name.`,
      source: plan.locate("nodes", index, "name"),
    });
  });
}

function removals(plan: Plan, omitted: readonly PlanNode[], { removeNodes, limit }: ApplyOptions): Problem[] {
  const source = plan.locate("nodes");
  const unconfirmed = omitted.map(({ name }) => name).filter((name) => !removeNodes.includes(name));
  const present = removeNodes.filter((name) => plan.spec.nodes.some((node) => node.name === name));
  const problems: Problem[] = [];
  if (unconfirmed.length > 0) {
    const flags = unconfirmed.map((name) => `--remove-node ${name}`).join(" ");
    const message = `the plan no longer lists ${unconfirmed.join(", ")}`;
    const remedy = `Put back what is missing, or confirm the removal with ${flags}`;
    problems.push(problem({ code: "change-refused", message, remedy, nodes: unconfirmed, source }));
  }
  if (present.length > 0) {
    const message = `--remove-node names ${present.join(", ")}, which the plan still lists`;
    problems.push(problem({ code: "usage", message, remedy: "Take it out of spec.nodes too.", source }));
  }
  if (omitted.length > 0 && limit.length > 0) {
    const message = "a node cannot be removed in a run that --limit keeps from the others";
    problems.push(problem({ code: "usage", message, remedy: "Leave out --limit." }));
  }
  return problems;
}
