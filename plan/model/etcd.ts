import type { ValidPlan } from "../plan.ts";
import type { Spec } from "../schema/document.ts";
import type { PlanNode } from "../schema/nodes.ts";
import { isControlPlane } from "./nodes.ts";

/** Where etcd runs: within the control planes, under systemd on the nodes of role `etcd`, or outside the plan. */
export type Placement = "stacked" | "dedicated" | "external";

// The placement is cached, as it is asked for once per node and a plan may have thousands.
const placements = new WeakMap<Spec, Placement>();

/**
 * Where the plan's etcd runs. Without `etcd.systemd`, giving the `etcd` role to exactly the control planes is the same
 * as giving it to none.
 */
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

/** Whether the node is a control plane or an etcd member that kkctl runs. These nodes hold the cluster's keys. */
export function isCoreNode(plan: ValidPlan, node: PlanNode): boolean {
  return isControlPlane(node) || runsEtcdApart(plan, node);
}

/** Whether the node runs etcd under systemd. */
export function runsEtcdApart(plan: ValidPlan, node: PlanNode): boolean {
  return plan.spec.kubernetes !== undefined && hasEtcdRole(node) && etcdPlacement(plan) === "dedicated";
}
