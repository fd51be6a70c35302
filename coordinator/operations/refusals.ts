import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import { k3sRefusals } from "./k3s-refusals.ts";
import type { OperationContext, StoredPlan } from "./operation.ts";
import { storedNodes } from "./scope.ts";

/** An omission never destroys. Without options, removals are left for the run itself to judge. */
export function refusals(plan: Plan, stored: OperationContext["stored"], options?: ApplyOptions): Problem[] {
  const omitted = storedNodes(stored, plan.spec.nodes).flatMap(([, nodes]) => nodes);
  const stranger = stored ? namesake(plan, stored) : [];
  if (stranger.length > 0) return stranger;
  return [
    ...(stored ? droppedCluster(plan, stored) : []),
    ...k3sRefusals(plan),
    ...renamed(plan, omitted),
    ...(options ? removals(plan, omitted, options) : []),
  ];
}

function placeOf(plan: Plan, { address, agentPort }: PlanNode): string {
  return `${address} ${agentPort ?? plan.spec.agent.port}`;
}

function namesake(plan: Plan, stored: StoredPlan): Problem[] {
  const known = new Set(stored.plan.spec.nodes.map((node) => placeOf(stored.plan, node)));
  if (plan.spec.nodes.some((node) => known.has(placeOf(plan, node)))) return [];
  return [
    problem({
      code: "change-refused",
      message: `a plan named ${plan.name} exists, and this one shares no host with it`,
      remedy: `Give this plan another metadata.name, or first run: kkctl reset --confirm ${plan.name}`,
      source: plan.locate("nodes"),
    }),
  ];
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

function renamed(plan: Plan, omitted: readonly PlanNode[]): Problem[] {
  const former = new Map(omitted.map((node) => [placeOf(plan, node), node.name]));
  return plan.spec.nodes.flatMap((node, index) => {
    const name = former.get(placeOf(plan, node));
    if (name === undefined) return [];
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
