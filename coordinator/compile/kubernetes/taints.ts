import { atLeast } from "../../../shared/values/version.ts";
import type { Plan } from "../../plan/plan.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { kubernetesOf } from "./spec.ts";

/** A control plane takes workloads only if it is a worker too. */
export function taintsOf(plan: Plan, node: PlanNode): PlanNode["taints"] {
  const key = `node-role.kubernetes.io/${atLeast(kubernetesOf(plan).version, 1, 24) ? "control-plane" : "master"}`;
  if (node.roles.includes("worker") || node.taints.some((taint) => taint.key === key)) return node.taints;
  return [{ key, value: "", effect: "NoSchedule" }, ...node.taints];
}
