import type { Plan } from "../../plan/plan.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { isK3s } from "../k3s/scope.ts";
import { inCluster } from "../target.ts";

/** The nodes of a cluster; or, in a plan with no cluster, all nodes if it says anything about pulling images. */
export function pullsImages(plan: Plan, node: PlanNode): boolean {
  const { kubernetes, containerd, registries, mirrors, images, proxy, offline } = plan.spec;
  if (kubernetes) return inCluster(plan, node);
  const settings = [...Object.keys(registries), ...Object.keys(mirrors), ...images.prepull];
  return offline || settings.length > 0 || (containerd ?? images.registry ?? proxy?.http ?? proxy?.https) !== undefined;
}

/** k3s brings and configures its own. */
export function managesContainerd(plan: Plan, node: PlanNode): boolean {
  return pullsImages(plan, node) && !isK3s(plan.spec);
}
