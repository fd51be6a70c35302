import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { runsEtcdApart } from "../compile/etcd/placement.ts";
import { isEtcdMember } from "../compile/graph/etcd.ts";
import { hasJoined, type Surveyed } from "../compile/target.ts";
import type { Plan } from "../plan/plan.ts";
import { healthiestFirst } from "./serving.ts";

/** For an etcd that runs apart: the member that others join through, or the node that becomes the first. */
export function findEtcdElder(plan: Plan, found: readonly Surveyed[]): { elder?: Surveyed; problems: Problem[] } {
  const refuse = (message: string, remedy: string, nodes: readonly string[]): Problem =>
    problem({ code: "change-refused", message, remedy, nodes: [...nodes] });
  const problems = found
    .filter(({ node, facts }) => facts.kubernetes?.etcdMember && !runsEtcdApart(plan, node))
    .map(({ node }) =>
      refuse(
        "the node is a member of etcd, and its roles cannot change that",
        "Put the role back, or take the node out with --remove-node.",
        [node.name],
      ),
    );
  const planned = plan.spec.nodes.filter((node) => runsEtcdApart(plan, node));
  const answering = found.filter(({ node }) => planned.includes(node));
  // A new, empty etcd is made only where there is provably none.
  const noneExists = answering.length === planned.length && !found.some(hasJoined);
  const elder = healthiestFirst(answering).find(isEtcdMember) ?? (noneExists ? answering[0] : undefined);
  if (!elder && planned.length > 0) {
    const remedy = "Bring one back, and add a new member before removing the last.";
    problems.push(
      refuse(
        "no etcd node of the plan both answers and is a member",
        remedy,
        planned.map(({ name }) => name),
      ),
    );
  }
  return { elder, problems };
}
