import type { ValidPlan } from "../plan.ts";
import type { Spec } from "../schema/document.ts";
import type { PlanNode } from "../schema/nodes.ts";
import { isControlPlane } from "./nodes.ts";

export type Placement = "stacked" | "dedicated" | "external";

// Asked for each node of plans that may have thousands.
const placements = new WeakMap<Spec, Placement>();

/** Without `etcd.systemd`, giving the `etcd` role to exactly the control planes is the same as giving it to none. */
export function etcdPlacement({ spec }: Pick<ValidPlan, "spec">): Placement {
  let placement = placements.get(spec);
  if (!placement) {
    const { nodes, kubernetes } = spec;
    const apart = nodes.some(hasEtcdRole) && nodes.some((node) => hasEtcdRole(node) !== isControlPlane(node));
    placement = kubernetes?.etcd.external ? "external" : apart || kubernetes?.etcd.systemd ? "dedicated" : "stacked";
    placements.set(spec, placement);
  }
  return placement;
}

export function hasEtcdRole(node: PlanNode): boolean {
  return node.roles.includes("etcd");
}

export function runsEtcd(plan: ValidPlan, node: PlanNode): boolean {
  return runsEtcdApart(plan, node) || (isControlPlane(node) && etcdPlacement(plan) === "stacked");
}

/** Control planes and the etcd members that kkctl runs: they hold the cluster's keys. */
export function isCoreNode(plan: ValidPlan, node: PlanNode): boolean {
  return isControlPlane(node) || runsEtcdApart(plan, node);
}

/** Whether the node runs etcd under systemd. */
export function runsEtcdApart(plan: ValidPlan, node: PlanNode): boolean {
  return plan.spec.kubernetes !== undefined && hasEtcdRole(node) && etcdPlacement(plan) === "dedicated";
}
