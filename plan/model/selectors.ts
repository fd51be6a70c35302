import type { PlanNode, Selector } from "../schema/nodes.ts";

/** Whether the node has one of the selector's roles, and all its labels. */
export function hasRolesAndLabels(node: PlanNode, { roles, labels = {} }: Selector = {}): boolean {
  const hasRole = roles?.some((role) => node.roles.includes(role)) ?? true;
  return hasRole && Object.entries(labels).every(([key, value]) => node.labels[key] === value);
}
