import { KkError } from "../../shared/errors.ts";
import type { NodeStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { STATES, statesOf } from "../../shared/node-state.ts";

export interface Filters {
  readonly role?: readonly string[];
  readonly label?: readonly string[];
  readonly state?: readonly string[];
}

export function filterFor({ role, label = [], state }: Filters): (node: NodeStatus) => boolean {
  const unknown = state?.find((name) => !STATES.includes(name));
  if (unknown !== undefined) {
    throw new KkError({ code: "usage", message: `"${unknown}" is not a state`, remedy: `Use ${STATES.join(", ")}.` });
  }
  const labels = label.map((pair) => {
    const [, key, value] = /^([^=]+)=(.*)$/.exec(pair) ?? [];
    if (key !== undefined) return { key, value };
    throw new KkError({ code: "usage", message: `"${pair}" is not a label`, remedy: "Write KEY=VALUE." });
  });
  return (node) =>
    (role?.some((name) => node.roles.includes(name)) ?? true) &&
    labels.every(({ key, value }) => node.labels[key] === value) &&
    (state === undefined || statesOf(node).some((name) => state.includes(name)));
}
