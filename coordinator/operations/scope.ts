import { KkError } from "../../shared/errors.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import type { StoredPlan } from "./operation.ts";

/** The nodes that match any term of `--limit`: a name, `role=ROLE` or `LABEL=VALUE`. */
export function nodesInScope(plan: Plan, limit: readonly string[]): readonly PlanNode[] {
  if (limit.length === 0) return plan.spec.nodes;
  const chosen = new Set(limit.flatMap((term) => matching(plan, term)));
  return plan.spec.nodes.filter((node) => chosen.has(node));
}

function matching(plan: Plan, term: string): PlanNode[] {
  const [, key, value] = /^([^=]+)=(.*)$/.exec(term) ?? [];
  const found = plan.spec.nodes.filter(({ name, roles, labels }) =>
    key === undefined
      ? name === term
      : labels[key] === value || (key === "role" && roles.some((role) => role === value)),
  );
  if (found.length > 0) return found;
  throw new KkError({
    code: "usage",
    message: `--limit ${term} matches no node of the plan`,
    remedy: "Give a node's name, role=ROLE or LABEL=VALUE.",
  });
}

/** The plan as last applied, and as last applied to the end. A run that failed may have left nodes of either. */
function storedVersions(stored: StoredPlan | undefined): Plan[] {
  return stored ? [stored.plan, ...(stored.settled ? [stored.settled] : [])] : [];
}

/** Every node that the coordinator knows the plan to have, under a version that has it. */
export function storedNodes(stored: StoredPlan | undefined, except: readonly PlanNode[] = []): [Plan, PlanNode[]][] {
  const seen = new Set(except.map(({ name }) => name));
  const versions = storedVersions(stored).map((plan) => [plan, plan.spec.nodes] as const);
  return [...versions, ...(stored?.stragglers ?? [])].map(([plan, listed]) => {
    const nodes = listed.filter(({ name }) => !seen.has(name));
    for (const { name } of nodes) seen.add(name);
    return [plan, nodes];
  });
}
