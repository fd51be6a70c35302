import { groupProblems, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type Run, RunState, TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { RunProgress } from "./run-progress.ts";

/** The state that a run moves to when no task is running and none may start. */
export function nextState({ backward, stopper, cancelledBy, work, tasks }: RunProgress): RunState {
  const statuses = [...tasks.values()];
  if (backward) {
    const reverted = backward.started.every(({ id }) => backward.state(id) === TaskState.SUCCEEDED);
    return reverted ? RunState.ROLLED_BACK : RunState.FAILED;
  }
  if (stopper) return work?.graph?.rollBack && stopper.revertible ? RunState.ROLLING_BACK : RunState.FAILED;
  const cutShort = statuses.some(({ state }) => state === TaskState.WAITING || state === TaskState.SKIPPED);
  return cancelledBy !== undefined && cutShort ? RunState.CANCELLED : RunState.SUCCEEDED;
}

export function cancellation(by: string): Problem {
  const remedy = "Apply the plan again to carry on, or go back with `kkctl rollback`.";
  return problem({ code: "cancelled", message: `the run was cancelled by ${by}`, remedy });
}

/** The run as it is reported once it has ended in `state`. */
export function finalRun(progress: RunProgress, state: RunState, now: bigint): Run {
  const { run, work, tasks, backward, failedNodes, cancelledBy } = progress;
  const problems = state === RunState.CANCELLED ? [cancellation(cancelledBy ?? "")] : [];
  const changed = new Set<string>();
  const unreverted = new Set<string>();
  for (const { id, node, failure, changes } of tasks.values()) {
    const reverting = backward?.task(id) !== undefined;
    if (changes.length > 0 && !reverting) changed.add(node);
    if (!failure) continue;
    if (reverting) unreverted.add(node);
    problems.push({
      ...failure,
      nodes: failure.nodes.length > 0 ? failure.nodes : [node],
      message: reverting ? `the change was not reverted: ${failure.message}` : failure.message,
    });
  }
  const leftOut = [...(work?.skipped ?? []), ...(work?.repairsTo ? [] : (work?.excluded ?? [])), ...failedNodes];
  const removed = new Set(work?.removed);
  return {
    ...run,
    state,
    endedUnixMs: now,
    problems: groupProblems([...problems, ...run.problems]),
    changedNodes: changed.size,
    behind: [...new Set(backward ? unreverted : leftOut.filter((node) => !removed.has(node)))].sort(),
  };
}
