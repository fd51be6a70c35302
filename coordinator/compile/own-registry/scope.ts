import { isIP } from "node:net";
import type { Spec } from "../../plan/schema/document.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";

export function registryNode({ nodes }: Spec): PlanNode | undefined {
  return nodes.find(({ roles }) => roles.includes("registry"));
}

/** Where other nodes reach this host name, if it is that of the plan's own registry. */
export function ownRegistryAddress(spec: Spec, host: string): string | undefined {
  const node = host === spec.images.registry?.host && !isIP(host) ? registryNode(spec) : undefined;
  return node && (node.internalAddress ?? (isIP(node.address) ? node.address : undefined));
}
