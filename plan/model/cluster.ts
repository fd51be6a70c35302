import { KkError } from "../../shared/errors.ts";
import { nthAddress } from "../../shared/values/cidr.ts";
import { atLeast } from "../../shared/values/version.ts";
import type { ValidPlan } from "../plan.ts";
import type { KubernetesSpec } from "../schema/kubernetes.ts";
import type { PlanNode } from "../schema/nodes.ts";

export const DEFAULT_API_PORT = 6443;

/** The sections of `kubernetes` that describe a static pod of the control plane. */
export const POD_SECTIONS = ["apiServer", "controllerManager", "scheduler"] as const;

/** The plan's `kubernetes` section. It refuses a plan that has none. */
export function kubernetesOf(plan: ValidPlan): KubernetesSpec {
  if (plan.spec.kubernetes) return plan.spec.kubernetes;
  throw hasNoCluster(plan);
}

export function hasNoCluster({ name }: ValidPlan): KkError {
  const remedy = "Add spec.kubernetes to it, or name another plan.";
  return new KkError({ code: "usage", message: `the plan ${name} manages hosts only`, remedy });
}

/** The service address of the API server or of cluster DNS: the first or the tenth of the first service range. */
export function serviceAddress(plan: ValidPlan, service: "api" | "dns"): string {
  return serviceAddressIn(kubernetesOf(plan), service);
}

export function serviceAddressIn({ network }: KubernetesSpec, service: "api" | "dns"): string {
  const [range] = network.serviceCIDR;
  return range ? nthAddress(range, service === "api" ? 1 : 10) : "";
}

/** The API server's name and port. It is a name by default, so that the cluster can gain control planes. */
export function endpointOf(plan: ValidPlan): { host: string; port: number } {
  const { endpoint } = kubernetesOf(plan);
  return { host: endpoint?.host ?? `api.${plan.name}.internal`, port: endpoint?.port ?? DEFAULT_API_PORT };
}

/** A node's taints. One that is not a worker also gets the control plane's taint, which keeps workloads off it. */
export function taintsOf(plan: ValidPlan, node: PlanNode): PlanNode["taints"] {
  const key = `node-role.kubernetes.io/${atLeast(kubernetesOf(plan).version, 1, 24) ? "control-plane" : "master"}`;
  if (node.roles.includes("worker") || node.taints.some((taint) => taint.key === key)) return node.taints;
  return [{ key, value: "", effect: "NoSchedule" }, ...node.taints];
}
