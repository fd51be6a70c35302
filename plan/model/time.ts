import { memoised } from "../../shared/collections.ts";
import type { Spec } from "../schema/document.ts";
import type { PlanNode } from "../schema/nodes.ts";

/** The servers that one node takes the time from. */
export interface TimeSources {
  readonly outside: readonly string[];
  readonly nodes: readonly PlanNode[];
}

/** The nodes that serve the time to the others, in the order of `time.servers`. */
export function timeServerNodes(spec: Spec): PlanNode[] {
  return [...new Set((spec.time?.servers ?? []).flatMap((server) => nodeCalled(spec, server) ?? []))];
}

/** A node that serves the time follows only those that are listed before it, so no two follow each other. */
export function timeSourcesOf(spec: Spec, node: PlanNode): TimeSources {
  const servers = timeServerNodes(spec);
  const place = servers.findIndex(({ name }) => name === node.name);
  return {
    outside: [...new Set(spec.time?.servers.filter((server) => !nodeCalled(spec, server)))],
    nodes: place < 0 ? servers : servers.slice(0, place),
  };
}

/** Whether the plan sets the node's clock. It does not set the one that all others follow, if that follows none. */
export function setsClockOf(spec: Spec, node: PlanNode): boolean {
  const { outside, nodes } = timeSourcesOf(spec, node);
  return outside.length + nodes.length > 0;
}

/** Every node's steps ask for the same few servers, and a plan may have thousands of nodes to search. */
const searched = new WeakMap<readonly PlanNode[], Map<string, PlanNode[]>>();

function nodeCalled({ nodes }: Spec, server: string): PlanNode | undefined {
  const isCalled = ({ name, address, internalAddress, internalAddressV6 }: PlanNode): boolean =>
    [name, address, internalAddress, internalAddressV6].includes(server);
  const found = memoised(searched, nodes, () => new Map<string, PlanNode[]>());
  return memoised(found, server, () => nodes.filter(isCalled))[0];
}
