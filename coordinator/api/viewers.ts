import type { Change, Debt } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeStatus, PlanStatus, Run, RunEvent, TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Identity } from "../../shared/tls/identity.ts";
import { redactedProblem } from "../access/redacted.ts";

/** Filters each kind of answer for one caller. `event` gives undefined for an event that the caller may not see. */
export interface CallerView {
  run(run: Run): Run;
  task(task: TaskStatus): TaskStatus;
  event(event: RunEvent): RunEvent | undefined;
  node(node: NodeStatus): NodeStatus;
  plan(plan: PlanStatus): PlanStatus;
}

const unchanged = <Value>(value: Value): Value => value;
const ADMIN_VIEW: CallerView = { run: unchanged, task: unchanged, event: unchanged, node: unchanged, plan: unchanged };

const VIEWER_VIEW: CallerView = {
  run: (run) => ({ ...run, problems: run.problems.map(redactedProblem) }),
  task: (task) => ({
    ...task,
    changes: task.changes.map(redactedChange),
    failure: task.failure && redactedProblem(task.failure),
  }),
  node: (node) => ({
    ...node,
    drift: node.drift.map(redactedChange),
    health: node.health.map(redactedProblem),
    debt: redactedDebt(node.debt),
    facts: node.facts && {
      ...node.facts,
      debt: redactedDebt(node.facts.debt),
      upkeep: node.facts.upkeep && { ...node.facts.upkeep, backups: undefined },
      kubernetes: node.facts.kubernetes && { ...node.facts.kubernetes, api: undefined, etcd: undefined },
    },
  }),
  plan: (plan) => ({
    ...plan,
    activeRun: plan.activeRun && VIEWER_VIEW.run(plan.activeRun),
    problems: plan.problems.map(redactedProblem),
  }),
  event(event) {
    const { kind } = event;
    if (kind.case === "run") return { ...event, kind: { case: "run", value: this.run(kind.value) } };
    if (kind.case === "task") return { ...event, kind: { case: "task", value: this.task(kind.value) } };
    if (kind.case !== "progress" || kind.value.progress?.kind.case !== "started") return undefined;
    // A line with no step is the coordinator's own, such as that the agent does not answer, and quotes nothing.
    if (kind.value.progress.step === "") return event;
    const progress = { ...kind.value.progress, kind: { case: "started", value: kind.value.progress.step } as const };
    return { ...event, kind: { case: "progress", value: { ...kind.value, progress } } };
  },
};

/** An admin's view has everything. A viewer's has paths and states, but no text that could quote the plan. */
export function viewFor({ role }: Identity): CallerView {
  return role === "admin" ? ADMIN_VIEW : VIEWER_VIEW;
}

function redactedDebt(debt: Debt | undefined): Debt | undefined {
  return debt && { ...debt, failure: debt.failure && redactedProblem(debt.failure) };
}

/** A summary can quote a setting or a command line. The step's id names the path. */
function redactedChange(change: Change): Change {
  return { ...change, summary: change.step, diff: "" };
}
