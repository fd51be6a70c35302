import { formatCidr } from "../../../shared/values/cidr.ts";
import type { Cluster, Finding, Member } from "./check.ts";
import { servedPorts } from "./required-ports.ts";

/** The commands that let the cluster's traffic through the node's firewall, if it has one that kkctl knows. */
export function firewallCommands(cluster: Cluster, member: Member): string | undefined {
  const ports = servedPorts(cluster, member);
  const { podCIDR, serviceCIDR } = cluster.kubernetes.network;
  const pods = podCIDR.map(formatCidr);
  if (member.host.firewall === "firewalld") {
    const sources = [...pods, ...serviceCIDR.map(formatCidr)].map((range) => `--add-source=${range}`);
    return [
      `firewall-cmd --permanent ${ports.map((port) => `--add-port=${port}/tcp`).join(" ")}`,
      `firewall-cmd --permanent --zone=trusted ${sources.join(" ")}`,
      "firewall-cmd --reload",
    ].join(" && ");
  }
  if (member.host.firewall !== "ufw") return undefined;
  return [
    `ufw allow ${ports.join(",")}/tcp`,
    ...pods.flatMap((range) => [
      `ufw allow from ${range}`,
      `ufw route allow from ${range}`,
      `ufw route allow to ${range}`,
    ]),
  ].join(" && ");
}

/** It only warns, since the rules may be right already. The port check proves whether they are. */
export function firewalls(cluster: Cluster): Finding[] {
  return cluster.members.flatMap((member): Finding[] => {
    const commands = member.joined ? undefined : firewallCommands(cluster, member);
    if (!commands) return [];
    return [
      {
        code: "firewall-active",
        message: `${member.host.firewall} is active on a ${member.controlPlane ? "control plane" : "worker"}, and may drop traffic between nodes and pods`,
        remedy: `Unless it allows that already, run \`${commands}\`.`,
        nodes: [member.name],
        warning: true,
      },
    ];
  });
}
