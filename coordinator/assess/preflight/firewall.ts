import { openingsOf } from "../../../compile/cluster/firewall.ts";
import { firewalldCalls, firewalldRules, type Openings, ufwRules } from "../../../shared/firewall.ts";
import type { Cluster, ClusterNode, Finding } from "./check.ts";

const COMMANDS: Partial<Record<string, (openings: Openings) => string[]>> = {
  firewalld: (openings) =>
    firewalldCalls(firewalldRules(openings), "add").map((call) => `firewall-cmd ${call.join(" ")}`),
  ufw: (openings) => ufwRules(openings).map(({ words }) => `ufw ${words}`),
};

/** The commands that let the cluster's traffic through the node's firewall, if it has one that kkctl knows. */
export function firewallCommands({ target, host }: ClusterNode): string | undefined {
  return COMMANDS[host.firewall]?.(openingsOf(target)).join(" && ");
}

/** Whether the run itself lets the cluster through the node's firewall, so that what it turns away now says nothing. */
export function willOpenFirewall({ target, host }: ClusterNode): boolean {
  return target.plan.spec.firewall === "open" && host.firewall !== "";
}

/**
 * Warns of active firewalls while any node is to join, which every other node must let in. It is only a warning, since
 * the rules may be right already.
 */
export function firewalls(cluster: Cluster): Finding[] {
  if (cluster.peers.every(({ joined }) => joined)) return [];
  return cluster.peers.flatMap((member): Finding[] => {
    const commands = !willOpenFirewall(member) && firewallCommands(member);
    if (!commands) return [];
    const role = member.controlPlane ? "a control plane" : member.kubelet ? "a worker" : "an etcd node";
    return [
      {
        code: "firewall-active",
        message: `${member.host.firewall} is active on ${role}, and may drop traffic between nodes and pods`,
        remedy: `Unless it allows that already, run \`${commands}\`. Or write "firewall: open" in the plan, for kkctl to do so.`,
        nodes: [member.name],
        warning: true,
      },
    ];
  });
}
