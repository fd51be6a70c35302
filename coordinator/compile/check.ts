import { toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { textFieldsOf } from "../plan/index.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import { freshHost } from "./fresh-host.ts";
import { renderNode } from "./render.ts";
import { selects } from "./target.ts";

/**
 * The mistakes that show only beside kkctl's own steps, as a fresh host would get them. Secrets that were not read are
 * overwritten with a stand-in, so the plan is of no further use.
 */
export function compileProblems(plan: Plan, addresses: ReadonlyMap<string, string>): Problem[] {
  const { files, services, sysctls, nodes } = plan.spec;
  const selectors = [...files, ...services].map(({ select }) => select);
  if (selectors.length + Object.keys(sysctls).length === 0) return [];
  for (const { parent, key, value } of textFieldsOf(plan.spec)) if (typeof value !== "string") parent[key] = "unread";

  // One node stands for all that have its roles and entries.
  const kinds = new Map<string, readonly [PlanNode, string]>();
  for (const osId of new Set(["", ...selectors.flatMap((select) => select?.os ?? [])])) {
    for (const node of nodes.toReversed()) {
      const host = freshHost(plan, node, "amd64", osId);
      kinds.set(JSON.stringify([node.roles, selectors.map((select) => selects(select, host))]), [node, osId]);
    }
  }
  const problems = [...kinds.values()].flatMap(([node, osId]) => {
    try {
      renderNode(plan, node, { addresses, osId });
      return [];
    } catch (caught) {
      const error = toKkError(caught);
      if (error.code !== "plan-invalid") throw error;
      return error.problems;
    }
  });
  return [...new Map(problems.map((found) => [found.source?.field ?? found.message, found])).values()];
}
