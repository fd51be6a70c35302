import { errorCodes } from "../../shared/error-codes.ts";
import type { Change, Debt, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeStatus, PlanStatus, Run, RunEvent, TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Identity } from "../../shared/tls/identity.ts";

/** What a caller is shown of each kind of thing. An event that it may not see at all is undefined. */
export interface CallerView {
  run(run: Run): Run;
  task(task: TaskStatus): TaskStatus;
  event(event: RunEvent): RunEvent | undefined;
  node(node: NodeStatus): NodeStatus;
  plan(plan: PlanStatus): PlanStatus;
}

export function viewFor({ role }: Identity): CallerView {
  return role === "admin" ? everything : pathsAndStates;
}

const asItIs = <Value>(value: Value): Value => value;
const everything: CallerView = { run: asItIs, task: asItIs, event: asItIs, node: asItIs, plan: asItIs };

const pathsAndStates: CallerView = {
  run: (run) => ({ ...run, problems: run.problems.map(bareProblem) }),
  task: (task) => ({
    ...task,
    changes: task.changes.map(bareChange),
    failure: task.failure && bareProblem(task.failure),
  }),
  node: (node) => ({
    ...node,
    drift: node.drift.map(bareChange),
    health: node.health.map(bareProblem),
    debt: bareDebt(node.debt),
    facts: node.facts && {
      ...node.facts,
      debt: bareDebt(node.facts.debt),
      kubernetes: node.facts.kubernetes && { ...node.facts.kubernetes, api: undefined, etcd: undefined },
    },
  }),
  plan: (plan) => ({
    ...plan,
    activeRun: plan.activeRun && pathsAndStates.run(plan.activeRun),
    problems: plan.problems.map(bareProblem),
  }),
  event(event) {
    const { kind } = event;
    if (kind.case === "run") return { ...event, kind: { case: "run", value: this.run(kind.value) } };
    if (kind.case === "task") return { ...event, kind: { case: "task", value: this.task(kind.value) } };
    if (kind.case !== "progress" || kind.value.progress?.kind.case !== "started") return undefined;
    // A line of no step is the coordinator's own, such as that the agent does not answer, and quotes nothing.
    if (kind.value.progress.step === "") return event;
    const progress = { ...kind.value.progress, kind: { case: "started", value: kind.value.progress.step } as const };
    return { ...event, kind: { case: "progress", value: { ...kind.value, progress } } };
  },
};

/** A message can quote a tool's output or a value of the plan, so a viewer gets what its code means. */
function bareProblem(found: Problem): Problem {
  const codes: Partial<Record<string, { meaning: string }>> = errorCodes;
  return { ...found, message: codes[found.code]?.meaning ?? found.code, remedy: "An admin can see the details." };
}

function bareDebt(debt: Debt | undefined): Debt | undefined {
  return debt && { ...debt, failure: debt.failure && bareProblem(debt.failure) };
}

/** A summary can quote a setting or a command line. The step's id names the path. */
function bareChange(change: Change): Change {
  return { ...change, summary: change.step, diff: "" };
}
