import { isTable, type KeyPath, sameValue } from "../../shared/containerd/tables.ts";
import { type FieldPath, formatField, type Report } from "../mistakes.ts";
import {
  describePools,
  POOLED_SECTIONS,
  pathInPools,
  poolGroups,
  setsAny,
  specInPools,
  taintKey,
} from "../model/pools.ts";
import { unlessBroken } from "../read/salvage.ts";
import type { Spec } from "../schema/document.ts";
import type { PlanNode } from "../schema/nodes.ts";
import { type Check, each, eachRepeat } from "./check.ts";

/** A pool or a node, as one side of a disagreement. */
interface Side {
  readonly path: FieldPath;
  readonly title: string;
  readonly taints: PlanNode["taints"];
}

export function uniquePoolNames({ pools }: Spec, report: Report): void {
  eachRepeat(
    pools,
    ({ name }) => name,
    ({ name }, index) => report(["pools", index, "name"], `another pool is named "${name}"`, "Give each its own name."),
  );
}

export function poolsHaveCluster({ pools, kubernetes }: Spec, report: Report): void {
  if (kubernetes) return;
  each(pools, ({ kubelet, taints }, index) => {
    for (const field of [...(setsAny(kubelet) ? ["kubelet"] : []), ...(taints.length > 0 ? ["taints"] : [])]) {
      const remedy = "Add `kubernetes`, or take this out.";
      report(["pools", index, field], `the pool sets ${field}, but the plan has no cluster`, remedy);
    }
  });
}

/** Refuses two pools that give one node different values for a setting. It reports at the lines of both. */
export function poolsAgree(spec: Spec, report: Report): void {
  const said = new Set<string>();
  const refuse = (what: string, node: PlanNode, ...sides: [Side, FieldPath][]): void => {
    const paths = sides.map(([{ path }, inner]) => [...path, ...inner]);
    if (said.has(JSON.stringify(paths))) return;
    said.add(JSON.stringify(paths));
    const message = `${sides.map(([{ title }]) => title).join(" and ")} disagree on ${what} for ${node.name}`;
    for (const path of paths)
      report(path, message, "Give both one value, or change a selector so that only one applies.");
  };
  const compareTaints = (node: PlanNode, first: Side, second: Side): void => {
    for (const [at, taint] of first.taints.entries()) {
      const other = second.taints.findIndex((one) => taintKey(one) === taintKey(taint) && one.value !== taint.value);
      if (other >= 0) refuse(`the taint ${taint.key}`, node, [first, ["taints", at]], [second, ["taints", other]]);
    }
  };

  for (const { pools, nodes } of poolGroups(spec)) {
    const [node] = nodes;
    if (!node) continue;
    const sides = pools.map((pool) => ({
      ...pool,
      path: ["pools", spec.pools.indexOf(pool)],
      title: describePools([pool]),
    }));
    for (const [index, first] of sides.entries()) {
      for (const second of sides.slice(index + 1)) {
        compareTaints(node, first, second);
        for (const path of POOLED_SECTIONS.flatMap((name) => differences(first[name], second[name], [name])))
          refuse(formatField(path), node, [first, path], [second, path]);
      }
      for (const tainted of nodes.filter(({ taints }) => taints.length > 0)) {
        const path = ["nodes", spec.nodes.indexOf(tainted)];
        compareTaints(tainted, first, { path, title: "the node's entry", taints: tainted.taints });
      }
    }
  }
}

/**
 * Runs the checks on the plan, and again on the settings that each group of nodes gets from its pools. So any rule for
 * the plan's own settings holds for a pool's too.
 */
export function checkWithPools(checks: readonly Check[], spec: Spec, report: Report): void {
  const said = new Set<string>();
  const isNew = (path: FieldPath, message: string): boolean => {
    const { size } = said;
    return said.add(JSON.stringify([path, message])).size > size;
  };
  each(checks, (check) =>
    check(spec, (path, message, remedy) => {
      isNew(path, message);
      report(path, message, remedy);
    }),
  );
  unlessBroken(() =>
    each(poolGroups(spec), ({ pools }) => {
      const pooled = specInPools(spec, pools);
      const reportInPools: Report = (own, message, remedy) => {
        const path = pathInPools(spec, pools, own);
        if (isNew(path, message)) report(path, `in ${describePools(pools)}, ${message}`, remedy);
      };
      each(checks, (check) => check(pooled, reportInPools));
    }),
  );
}

/** The keys that both have, with different values. */
function differences(first: unknown, second: unknown, path: KeyPath): KeyPath[] {
  if (!isTable(first) || !isTable(second)) return sameValue(first, second) ? [] : [path];
  return Object.keys(first)
    .filter((key) => Object.hasOwn(second, key))
    .flatMap((key) => differences(first[key], second[key], [...path, key]));
}
