import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { distributionOf } from "../compile/distributions.ts";
import { isEtcdMember } from "../compile/graph/etcd.ts";
import { hasJoined, isControlPlane, type Resolved, servesCluster } from "../compile/target.ts";
import type { Fleet } from "./fleet.ts";
import { inspect } from "./inspect.ts";
import type { OperationContext } from "./operation.ts";
import { healthiestFirst } from "./serving.ts";

/**
 * A removal can stop after the cluster has forgotten a node and before the node is cleaned. Put back in the plan, the
 * node would pass for a member. Joining again wipes it, so that is left to --remove-node.
 */
export async function halfRemovedNodes(
  { plan, found }: Pick<Fleet, "plan" | "found">,
  resolved: Resolved,
  context: OperationContext,
): Promise<Problem[]> {
  if (!plan.spec.kubernetes || !context.stored) return [];
  const listed = new Set(context.stored.plan.spec.nodes.map(({ name }) => name));
  const members = found.filter((one) => servesCluster(plan, one.node) && (hasJoined(one) || isEtcdMember(one)));
  const witness = healthiestFirst(members).find(({ node }) => isControlPlane(node) && listed.has(node.name));
  if (!witness) return [];

  const problems: Problem[] = [];
  for (const { node } of members.filter((one) => !listed.has(one.node.name))) {
    const steps = distributionOf(plan).forget({ ...witness, resolved }, node);
    const left = await inspect(witness, { steps, secrets: [] }, context);
    if (left.changes.length > 0 || left.problems.length > 0) continue;
    const message = "the node was taken out of the cluster, and its removal stopped before it was cleaned";
    const remedy = `Leave it out and apply with --remove-node ${node.name}, then add it again.`;
    problems.push(problem({ code: "change-refused", message, remedy, nodes: [node.name] }));
  }
  return problems;
}
