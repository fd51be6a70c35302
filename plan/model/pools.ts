import { groupBy, lastOfEach } from "../../shared/collections.ts";
import { isTable, merged, valueAt } from "../../shared/containerd/tables.ts";
import type { FieldPath } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";
import type { PlanNode } from "../schema/nodes.ts";
import type { Pool } from "../schema/pools.ts";
import { hasRolesAndLabels } from "./selectors.ts";

/** Nodes that are in just the same pools, and so have the same settings. */
export interface PoolGroup {
  readonly pools: readonly Pool[];
  readonly nodes: readonly PlanNode[];
}

/** Where the plan's own settings are, for each of a pool's mappings. */
const OWN_PATHS = {
  kubelet: ["kubernetes", "kubelet"],
  containerd: ["containerd"],
  sysctls: ["sysctls"],
} as const;

export const POOLED_SECTIONS = Object.keys(OWN_PATHS) as (keyof typeof OWN_PATHS)[];

export function poolsOf({ pools }: Spec, node: PlanNode): Pool[] {
  return pools.filter(({ select }) => (select.nodes?.includes(node.name) ?? true) && hasRolesAndLabels(node, select));
}

/** A text that is equal for nodes that are in the same pools, and empty for those that are in none. */
export function poolKeyOf(spec: Spec, node: PlanNode): string {
  return poolsOf(spec, node)
    .map(({ name }) => name)
    .join();
}

/** The groups of the nodes that are in a pool. A pool with no node is a group too, so that it is checked all the same. */
export function poolGroups(spec: Spec): PoolGroup[] {
  const groups = groupBy(spec.pools.length > 0 ? spec.nodes : [], (node) => poolKeyOf(spec, node))
    .map((nodes) => ({ pools: poolsOf(spec, nodes[0]), nodes }))
    .filter(({ pools }) => pools.length > 0);
  const used = new Set(groups.flatMap(({ pools }) => pools));
  return [...groups, ...spec.pools.filter((pool) => !used.has(pool)).map((pool) => ({ pools: [pool], nodes: [] }))];
}

export function describePools(pools: readonly Pool[]): string {
  return `the pool${pools.length > 1 ? "s" : ""} ${pools.map(({ name }) => name).join(" and ")}`;
}

/** Whether a pool's section, or a part of it, sets anything. */
export function setsAny(value: unknown): boolean {
  return isTable(value) ? Object.values(value).some(setsAny) : value !== undefined;
}

/** The `spec` with the settings of these pools in place of its own, for code that knows nothing of pools. */
export function specInPools(spec: Spec, pools: readonly Pool[]): Spec {
  return pools.reduce(
    ({ kubernetes, containerd, sysctls, kernelModules, ...rest }: Spec, pool): Spec => ({
      ...rest,
      kubernetes: kubernetes && { ...kubernetes, kubelet: over(kubernetes.kubelet, pool.kubelet) },
      containerd: setsAny(pool.containerd) ? over(containerd ?? pool.containerd, pool.containerd) : containerd,
      sysctls: { ...sysctls, ...pool.sysctls },
      kernelModules: [...kernelModules, ...pool.kernelModules],
    }),
    { ...spec, pools: [] },
  );
}

/** The field that decides a setting of `specInPools`: a pool's if one has it, and else the plan's own. */
export function pathInPools(spec: Spec, pools: readonly Pool[], path: FieldPath): FieldPath {
  const section = POOLED_SECTIONS.find((name) => OWN_PATHS[name].every((key, at) => path[at] === key));
  if (!section) return path;
  const inner = [section, ...path.slice(OWN_PATHS[section].length).map(String)];
  const pool = pools.findLast((one) => setsAny(valueAt(one, inner)));
  return pool ? ["pools", spec.pools.indexOf(pool), ...inner] : path;
}

/** The `spec` in which each node has its pools' taints among its own. */
export function withPoolTaints(spec: Spec): Spec {
  if (spec.pools.every(({ taints }) => taints.length === 0)) return spec;
  const nodes = spec.nodes.map((node) => {
    const taints = [node, ...poolsOf(spec, node)].flatMap((holder) => holder.taints);
    return { ...node, taints: lastOfEach(taints, taintKey) };
  });
  return { ...spec, nodes };
}

/** What Kubernetes tells a node's taints apart by. */
export function taintKey({ key, effect }: PlanNode["taints"][number]): string {
  return `${key}:${effect}`;
}

function over<Settings extends Record<string, unknown>>(own: Settings, pooled: Partial<Settings>): Settings {
  return merged(own, pooled) as Settings;
}
