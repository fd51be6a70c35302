import type { NodeStatus } from "./gen/kkctl/v1/coordinator_pb.ts";

const TROUBLES = {
  unreachable: ({ reachable }: NodeStatus): boolean => !reachable,
  unhealthy: ({ health }: NodeStatus): boolean => health.some(({ warning }) => !warning),
  drifted: ({ drift }: NodeStatus): boolean => drift.length > 0,
  behind: ({ revision, targetRevision }: NodeStatus): boolean => revision !== targetRevision,
};

export const STATES = ["ok", ...Object.keys(TROUBLES)];

/** Everything that is the matter with a node, or else `ok`. */
export function statesOf(node: NodeStatus): string[] {
  const troubles = Object.entries(TROUBLES).flatMap(([name, applies]) => (applies(node) ? [name] : []));
  return troubles.length > 0 ? troubles : ["ok"];
}
