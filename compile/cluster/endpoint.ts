import { isIP } from "node:net";
import { DEFAULT_API_PORT, endpointOf, kubernetesOf } from "../../plan/model/cluster.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { Plan } from "../../plan/plan.ts";
import { addressOf, clusterNodes, type Target } from "../core/target.ts";
import { isK3s } from "../distributions/k3s/unit.ts";

export function balancerOf(plan: Plan): "none" | "haproxy" | "kube-vip" | "external" {
  const { type, address } = kubernetesOf(plan).loadBalancer;
  if (type) return type;
  if (address) return "external";
  // Each k3s node balances over the servers by itself.
  return !isK3s(plan.spec) && plan.spec.nodes.filter(isControlPlane).length > 1 ? "haproxy" : "none";
}

/** The port that API servers listen on. Only an outside balancer can put another in front of it. */
export function apiServerPort(plan: Plan): number {
  if (plan.adopted) return plan.adopted.apiPort;
  return balancerOf(plan) === "external" ? DEFAULT_API_PORT : endpointOf(plan).port;
}

/** What the endpoint's name means on a node, or undefined where kkctl has no say. */
export function endpointAddress(target: Target): string | undefined {
  const { plan, node } = target;
  const balancer = balancerOf(plan);
  if (isIP(endpointOf(plan).host)) return undefined;
  if (balancer === "external") return kubernetesOf(plan).loadBalancer.address;
  // A control plane's own API server holds the port that HAProxy would need.
  if (isControlPlane(node)) return addressOf(target, node);
  if (balancer === "kube-vip") return kubernetesOf(plan).loadBalancer.address;
  if (balancer === "haproxy") return "127.0.0.1";
  // A plan's only control plane has always joined before another may leave. Of several, some may be new.
  const staying = plan.spec.nodes.filter(isControlPlane);
  const controlPlane = staying.length === 1 ? staying[0] : clusterNodes(target).findLast(isControlPlane);
  return controlPlane && addressOf(target, controlPlane);
}
