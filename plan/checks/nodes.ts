import { isIP } from "node:net";
import type { Report } from "../mistakes.ts";
import { taintKey } from "../model/pools.ts";
import type { Spec } from "../schema/document.ts";
import type { PlanNode } from "../schema/nodes.ts";
import { each, eachRepeat } from "./check.ts";

export function uniqueNodeNames({ nodes }: Spec, report: Report): void {
  eachRepeat(
    nodes,
    ({ name }) => name,
    ({ name }, index, first) =>
      report(["nodes", index, "name"], `nodes[${first}] is also named "${name}"`, "Give each node its own name."),
  );
}

/**
 * Refuses a host that is listed twice. Nodes may share an address, as with port forwarding, if their agents' ports
 * differ.
 */
export function uniqueAddresses({ nodes, agent }: Spec, report: Report): void {
  eachRepeat(
    nodes,
    ({ address, agentPort }) => `${address} ${agentPort ?? agent.port}`,
    ({ address }, index, first) =>
      report(["nodes", index, "address"], `nodes[${first}] also has the address ${address}`, "List each host once."),
  );
}

export function uniqueInternalAddresses({ nodes, kubernetes }: Spec, report: Report): void {
  eachRepeat(
    nodes,
    ({ address, internalAddress }) => internalAddress ?? (kubernetes && isIP(address) ? address : undefined),
    ({ address, internalAddress }, index, first) => {
      if (internalAddress === undefined && nodes[first]?.internalAddress === undefined) return;
      const message = `nodes[${first}] also has the internal address ${internalAddress ?? address}`;
      report(["nodes", index, "internalAddress"], message, "Give each node the address that other nodes reach it at.");
    },
  );
}

export function clusterHasControlPlane({ nodes, kubernetes }: Spec, report: Report): void {
  if (!kubernetes || nodes.length === 0 || nodes.some(({ roles }) => roles.includes("control-plane"))) return;
  report(["nodes"], "the cluster has no control plane", "Give a node `roles: [control-plane]`.");
}

/** Refuses a control plane in a plan with no cluster. The role `worker` is allowed there, for selectors to match. */
export function controlPlaneHasCluster({ nodes, kubernetes }: Spec, report: Report): void {
  if (kubernetes) return;
  each(nodes, ({ roles }, index) => {
    if (!roles.includes("control-plane")) return;
    const remedy = "Add `kubernetes` with a version and a network plugin, or take the role out.";
    report(["nodes", index, "roles"], "the node is a control plane, but the plan has no `kubernetes`", remedy);
  });
}

export function uniqueTaints(spec: Spec, report: Report): void {
  each(["nodes", "pools"] as const, (list) =>
    each<Pick<PlanNode, "taints">>(spec[list], ({ taints }, holder) =>
      eachRepeat(taints, taintKey, ({ key }, index) =>
        report([list, holder, "taints", index], `the taint ${key} is repeated`, "Keep one."),
      ),
    ),
  );
}
