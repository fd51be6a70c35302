import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";

/**
 * The plan's nodes as the failed revisions between the settled and the current one had them, newest first. A node
 * that one failed run added and the next failed to remove is in no other revision.
 */
export async function stragglersOf(
  { revisions, settled, head, nodes }: PlanRecord,
  load: (revision: number) => Promise<Plan | undefined>,
): Promise<[Plan, PlanNode[]][]> {
  const placed = new Set(nodes.map(({ name }) => name));
  const between = revisions.filter(({ number }) => number > settled && number < head).reverse();
  const plans = await Promise.all(between.map(({ number }) => load(number)));
  return plans
    .filter((plan) => plan !== undefined)
    .map((plan) => [plan, plan.spec.nodes.filter(({ name }) => placed.has(name))]);
}
