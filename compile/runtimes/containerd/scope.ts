import { pullsImages } from "../../../plan/model/nodes.ts";
import type { Plan } from "../../../plan/plan.ts";
import type { PlanNode } from "../../../plan/schema/nodes.ts";
import { isK3s } from "../../distributions/k3s/unit.ts";

/** k3s brings and configures its own. */
export function managesContainerd(plan: Plan, node: PlanNode): boolean {
  return pullsImages(plan, node) && !isK3s(plan.spec);
}
