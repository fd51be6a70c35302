import { balancerOf } from "../../../compile/cluster/endpoint.ts";
import { addressesOf } from "../../../compile/core/target.ts";
import { runsEtcd } from "../../../plan/model/etcd.ts";
import { isControlPlane, servesCluster } from "../../../plan/model/nodes.ts";
import type { PlanNode } from "../../../plan/schema/nodes.ts";
import { containsAddress, formatCidr, networkOf } from "../../../shared/values/cidr.ts";
import type { Cluster, ClusterNode, Finding } from "./check.ts";

const NODE_PORTS_FLAG = "service-node-port-range";

/**
 * What a node's firewall must let in. Nodes are trusted by address and not by port. That covers every plugin's tunnels
 * and what a node sends to another's pods, and it keeps from strangers the tunnels, which ask for no login.
 */
interface Openings {
  readonly nodes: readonly string[];
  readonly pods: readonly string[];
  readonly services: readonly string[];
  /** Ports that are open to anyone, as `6443/tcp` or `30000-32767/udp`. */
  readonly ports: readonly string[];
}

const COMMANDS: Partial<Record<string, (openings: Openings) => string[]>> = {
  // The running and the stored rules are changed in turn, as a reload would drop others that were never stored.
  firewalld: ({ nodes, pods, services, ports }) =>
    [
      ["--zone=trusted", ...[...nodes, ...pods, ...services].map((source) => `--add-source=${source}`)],
      ports.map((port) => `--add-port=${port}`),
    ]
      .filter((options) => options.length > 0)
      .flatMap((options) => ["firewall-cmd", "firewall-cmd --permanent"].map((tool) => [tool, ...options].join(" "))),
  ufw: ({ nodes, pods, ports }) => [
    ...[...nodes, ...pods].map((source) => `ufw allow from ${source}`),
    ...pods.flatMap((range) => [`ufw route allow from ${range}`, `ufw route allow to ${range}`]),
    ...ports.map((port) => `ufw allow ${port.replace("-", ":")}`),
  ],
};

/** The commands that let the cluster's traffic through the node's firewall, if it has one that kkctl knows. */
export function firewallCommands(cluster: Cluster, member: ClusterNode): string | undefined {
  return COMMANDS[member.host.firewall]?.(openingsOf(cluster, member)).join(" && ");
}

/**
 * Warns of active firewalls while any node is to join, which every other node must let in. It is only a warning, since
 * the rules may be right already.
 */
export function firewalls(cluster: Cluster): Finding[] {
  if (cluster.peers.every(({ joined }) => joined)) return [];
  return cluster.peers.flatMap((member): Finding[] => {
    const commands = firewallCommands(cluster, member);
    if (!commands) return [];
    const role = member.controlPlane ? "a control plane" : member.kubelet ? "a worker" : "an etcd node";
    return [
      {
        code: "firewall-active",
        message: `${member.host.firewall} is active on ${role}, and may drop traffic between nodes and pods`,
        remedy: `Unless it allows that already, run \`${commands}\`.`,
        nodes: [member.name],
        warning: true,
      },
    ];
  });
}

function openingsOf(cluster: Cluster, member: ClusterNode): Openings {
  const { plan, kubernetes, apiPort } = cluster;
  const callers = plan.spec.nodes.filter((node) =>
    member.kubelet ? servesCluster(plan, node) : isControlPlane(node) || runsEtcd(plan, node),
  );
  const floating = balancerOf(plan) === "kube-vip" ? (kubernetes.loadBalancer.address ?? []) : [];
  const nodes = [...new Set(callers.flatMap((node) => sourcesOf(cluster, member, node)).concat(floating))];
  if (!member.kubelet) return { nodes, pods: [], services: [], ports: [] };
  const range = nodePorts(cluster);
  return {
    nodes,
    pods: kubernetes.network.podCIDR.map(formatCidr),
    services: kubernetes.network.serviceCIDR.map(formatCidr),
    ports: [...(member.controlPlane ? [`${apiPort}/tcp`] : []), `${range}/tcp`, `${range}/udp`],
  };
}

/** The addresses that a node may send from, which include all that it has on the nodes' subnet. */
function sourcesOf({ peers }: Cluster, { target }: ClusterNode, node: PlanNode): string[] {
  const declared = addressesOf(target, node);
  const entries = peers.find(({ name }) => name === node.name)?.host.addresses ?? [];
  const beside = entries.filter((entry) => declared.some((address) => containsAddress(networkOf(entry), address)));
  return [...declared, ...beside.map((entry) => entry.replace(/\/\d+$/, ""))];
}

/** The API server takes `FIRST-LAST` or `FIRST+OFFSET`. */
function nodePorts({ kubernetes: { apiServer, k3s } }: Cluster): string {
  const given = String(apiServer.extraArgs[NODE_PORTS_FLAG] ?? k3s.serverConfig[NODE_PORTS_FLAG]);
  const [, first, sign, second] = /^(\d+)([-+])(\d+)$/.exec(given) ?? [];
  if (!first) return "30000-32767";
  return `${first}-${Number(second) + (sign === "+" ? Number(first) : 0)}`;
}
