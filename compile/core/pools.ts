import { withSpec } from "../../plan/edit.ts";
import { describePools, pathInPools, poolGroups, poolKeyOf, poolsOf, specInPools } from "../../plan/model/pools.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { Pool } from "../../plan/schema/pools.ts";
import { memoised } from "../../shared/collections.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Plan } from "./plan.ts";

/** Nodes in the same pools share one plan, since what is compiled for a plan is cached by its identity. */
const pooledPlans = new WeakMap<Plan, Map<string, Plan>>();

/**
 * The plan as it applies to one node: its pools' settings stand in place of the plan's own, and are located at the
 * pools' lines. What the whole cluster shares must never be compiled from it.
 */
export function planFor({ plan, node }: { readonly plan: Plan; readonly node: PlanNode }): Plan {
  const key = poolKeyOf(plan.spec, node);
  if (key === "") return plan;
  const byKey = memoised(pooledPlans, plan, () => new Map<string, Plan>());
  return memoised(byKey, key, () => planInPools(plan, poolsOf(plan.spec, node)));
}

/** What `problemsOf` finds in the plan's own settings, and what more it finds in those of each group of pools. */
export function problemsWithPools(plan: Plan, problemsOf: (plan: Plan) => Problem[]): Problem[] {
  const keyOf = ({ source, message }: Problem): string => JSON.stringify([source, message]);
  const problems = problemsOf(plan);
  const said = new Set(problems.map(keyOf));
  for (const { pools } of poolGroups(plan.spec)) {
    for (const found of problemsOf(planInPools(plan, pools)).filter((one) => !said.has(keyOf(one)))) {
      said.add(keyOf(found));
      problems.push({ ...found, message: `in ${describePools(pools)}, ${found.message}` });
    }
  }
  return problems;
}

function planInPools(plan: Plan, pools: readonly Pool[]): Plan {
  const locate: Plan["locate"] = (...path) => plan.locate(...pathInPools(plan.spec, pools, path));
  return withSpec({ ...plan, locate }, specInPools(plan.spec, pools));
}
