import { KkError } from "../../../shared/errors.ts";
import { nthAddress } from "../../../shared/values/cidr.ts";
import type { Plan } from "../../plan/plan.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { addressOf, type Target } from "../target.ts";

export function kubernetesOf(plan: Plan): KubernetesSpec {
  if (plan.spec.kubernetes) return plan.spec.kubernetes;
  throw new KkError({
    code: "usage",
    message: `the plan ${plan.name} manages hosts only`,
    remedy: "Add spec.kubernetes to it, or name another plan.",
  });
}

/** Kubernetes gives the API server the first address of the first service range, and cluster DNS the tenth. */
export function serviceAddress(plan: Plan, service: "api" | "dns"): string {
  const [range] = kubernetesOf(plan).network.serviceCIDR;
  return range ? nthAddress(range, service === "api" ? 1 : 10) : "";
}

/** One address, or in a dual-stack cluster one of each family. */
export function addressesOf(target: Target, node: PlanNode): string[] {
  const dualStack = kubernetesOf(target.plan).network.podCIDR.length > 1;
  return [addressOf(target, node), ...(dualStack && node.internalAddressV6 ? [node.internalAddressV6] : [])];
}
