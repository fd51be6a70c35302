import { hasFeature } from "./agent-features.ts";
import type { Debt } from "./gen/kkctl/v1/common_pb.ts";
import type { Facts } from "./gen/kkctl/v1/facts_pb.ts";
import type { Step } from "./gen/kkctl/v1/step_pb.ts";
import type { Placement } from "./gen/kkctl/v1/store_pb.ts";

/** Marks the failures of the plan's checks among a node's health problems. */
export const CHECKS_STEP = "checks";

export const OWED_HOOK = "the hook";

export function isHook({ id }: Step, when: "before" | "after"): boolean {
  return id.startsWith(`hook:${when}:`);
}

/** Names the hooks, waits and checks among these steps. Nothing on a node would show that they were never done. */
export function owedBy(steps: readonly Step[]): string[] {
  return steps.flatMap(({ kind }) => {
    if (kind.case === "command") return [`${OWED_HOOK} "${kind.value.name}"`];
    if (kind.case === "nodeReady") return ["the wait for the node to be Ready"];
    if (kind.case === "staticPodsReady") return ["the wait for the control plane's pods"];
    if (kind.case !== "health") return [];
    const { checks } = kind.value;
    return checks.length > 0 ? checks.map(({ name }) => `the check "${name}"`) : ["the check of its services"];
  });
}

/** Names the maintenance that a task's steps are, or gives nothing if they take the node to a revision. */
export function maintenanceOf(steps: readonly Step[]): string {
  return ["patch", "reboot"].find((name) => steps.some(({ kind }) => kind.case === name)) ?? "";
}

/** Describes unfinished work, such as `revision 2, begun in run X (still to pass: the hook "reload")`. */
export function describeDebt({ revision, run, owed, maintenance }: Debt): string {
  const work = maintenance ? `a ${maintenance}` : `revision ${revision}`;
  return `${work}, begun in run ${run}${owed.length > 0 ? ` (still to pass: ${owed.join(", ")})` : ""}`;
}

/**
 * A node's unfinished work, as its agent reports it. For an agent that keeps no record, it is what the coordinator saw.
 */
export function debtOf(facts: Facts | undefined, placement: Pick<Placement, "debt"> | undefined): Debt | undefined {
  return facts && hasFeature(facts, "debts") ? facts.debt : placement?.debt;
}
