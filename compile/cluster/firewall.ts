import { isIP } from "node:net";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { runsEtcd } from "../../plan/model/etcd.ts";
import { inCluster, isControlPlane, servesCluster } from "../../plan/model/nodes.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";
import type { Openings } from "../../shared/firewall.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { containsAddress, formatCidr, networkOf, withoutPrefix } from "../../shared/values/cidr.ts";
import { step } from "../core/steps.ts";
import { addressesOf, type Target } from "../core/target.ts";
import { apiServerPort, balancerOf } from "./endpoint.ts";

const NODE_PORTS_FLAG = "service-node-port-range";

/** The step that lets the cluster through the node's firewall, if the plan asks for that. */
export function firewallSteps(target: Target): Step[] {
  const { plan, node } = target;
  if (plan.spec.firewall !== "open" || !servesCluster(plan, node)) return [];
  const { nodes, pods, services, ports } = openingsOf(target);
  const ownAddresses = [...new Set([...addressesOf(target, node), node.address])].filter((address) => isIP(address));
  const value = { nodes: [...nodes], pods: [...pods], services: [...services], ports: [...ports], ownAddresses };
  return [step("firewall", { case: "firewall", value }, { source: plan.locate("firewall") })];
}

/** What the node's firewall must let in. */
export function openingsOf(target: Target): Openings {
  const { plan, node, resolved } = target;
  const kubernetes = kubernetesOf(plan);
  const hasKubelet = inCluster(plan, node);
  const callers = [...plan.spec.nodes, ...(resolved.departing ?? [])].filter((other) =>
    hasKubelet ? servesCluster(plan, other) : isControlPlane(other) || runsEtcd(plan, other),
  );
  const floating = balancerOf(plan) === "kube-vip" ? (kubernetes.loadBalancer.address ?? []) : [];
  const sources = callers.flatMap((other) =>
    sourcesOf(addressesOf(target, other), resolved.hostAddresses?.get(other.name)),
  );
  // They are sorted, since a floating address is found now on one node and now on another.
  const nodes = [...new Set(sources.concat(floating))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  if (!hasKubelet) return { nodes, pods: [], services: [], ports: [] };
  const range = nodePorts(kubernetes);
  return {
    nodes,
    pods: kubernetes.network.podCIDR.map(formatCidr),
    services: kubernetes.network.serviceCIDR.map(formatCidr),
    ports: [...(isControlPlane(node) ? [`${apiServerPort(plan)}/tcp`] : []), `${range}/tcp`, `${range}/udp`],
  };
}

/** The addresses that a node may send from, which include all that it has on the nodes' subnet. */
function sourcesOf(declared: readonly string[], entries: readonly string[] = []): string[] {
  const beside = entries.filter((entry) => declared.some((address) => containsAddress(networkOf(entry), address)));
  return [...declared, ...beside.map(withoutPrefix)];
}

/** The API server takes `FIRST-LAST` or `FIRST+OFFSET`. */
function nodePorts({ apiServer, k3s }: KubernetesSpec): string {
  const given = String(apiServer.extraArgs[NODE_PORTS_FLAG] ?? k3s.serverConfig[NODE_PORTS_FLAG]);
  const [, first, sign, second] = /^(\d+)([-+])(\d+)$/.exec(given) ?? [];
  if (!first) return "30000-32767";
  return `${first}-${Number(second) + (sign === "+" ? Number(first) : 0)}`;
}
