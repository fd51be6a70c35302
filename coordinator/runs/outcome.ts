import { groupProblems, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type Run, RunState, TaskState, type TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { planRecordAt } from "./plan-record.ts";
import type { RunProgress } from "./run-progress.ts";

/** The state that a run moves to when no task is running and none may start. */
export function nextState({ backward, haltedBy, cancelledBy, cutOff, work, tasks }: RunProgress): RunState {
  const statuses = [...tasks.values()];
  if (backward) {
    const reverted = statuses.every(({ id, state }) => !backward.task(id) || state === TaskState.SUCCEEDED);
    return reverted ? RunState.ROLLED_BACK : RunState.FAILED;
  }
  if (haltedBy) return work?.graph?.rollBack && haltedBy.revertible ? RunState.ROLLING_BACK : RunState.FAILED;
  const unfinished = [TaskState.WAITING, TaskState.SKIPPED, ...(cutOff.aborted ? [TaskState.FAILED] : [])];
  // A run that only prepares for another has done just part of what was asked.
  const cutShort = work?.afterSuccess !== undefined || statuses.some(({ state }) => unfinished.includes(state));
  return cancelledBy !== undefined && cutShort ? RunState.CANCELLED : RunState.SUCCEEDED;
}

export function cancellation(by: string, hadRevision: boolean): Problem {
  const remedy = hadRevision
    ? "Apply the plan again to carry on, or go back with `kkctl rollback`."
    : "Run the command again to carry on.";
  return problem({ code: "cancelled", message: `the run was cancelled by ${by}`, remedy });
}

/** The run as it is reported once it has ended in `state`. */
export function finalRun(progress: RunProgress, state: RunState, now: bigint): Run {
  const { run, tasks, backward, cancelledBy } = progress;
  const cancelled = state === RunState.CANCELLED || (progress.cutOff.aborted && state === RunState.FAILED);
  const problems = cancelled ? [cancellation(cancelledBy ?? "", progress.work?.revision !== undefined)] : [];
  for (const { id, node, failure } of tasks.values()) {
    if (!failure) continue;
    problems.push({
      ...failure,
      nodes: failure.nodes.length > 0 ? failure.nodes : [node],
      message: backward?.task(id) ? `the change was not reverted: ${failure.message}` : failure.message,
    });
  }
  return {
    ...run,
    ...tallyOf([...tasks.values()], progress),
    state,
    endedUnixMs: now,
    problems: groupProblems([...problems, ...run.problems, ...progress.warnings]),
    behind: [...new Set(behindAfter(progress, state))].sort(),
  };
}

/** The nodes that a task's changes and failures count for. */
export function subjectsOf({ node, onBehalfOf }: Pick<PlannedTask, "node" | "onBehalfOf">): string[] {
  return onBehalfOf.length > 0 ? onBehalfOf : [node];
}

export function tallyOf(
  tasks: readonly TaskStatus[],
  { forward, backward }: RunProgress,
): Pick<Run, "changedNodes" | "revertedNodes" | "failedNodes" | "unknownNodes"> {
  const nodesWhere = (test: (task: TaskStatus) => unknown): Set<string> =>
    new Set(tasks.filter(test).flatMap(({ id, node }) => subjectsOf(forward.task(id) ?? { node, onBehalfOf: [] })));
  const changed = nodesWhere(({ changes }) => changes.length > 0);
  const unreverted = nodesWhere(({ id, state }) => backward?.task(id) && state !== TaskState.SUCCEEDED);
  const reverted = nodesWhere(({ id, node }) => backward?.task(id) && !unreverted.has(node));
  return {
    changedNodes: changed.size,
    revertedNodes: [...reverted].filter((node) => changed.has(node)).length,
    failedNodes: [...nodesWhere(({ state, resultUnknown }) => state === TaskState.FAILED && !resultUnknown)].sort(),
    // A revert says what there was to undo, so it settles what the task before it left unknown.
    unknownNodes: [...nodesWhere(({ node, resultUnknown }) => resultUnknown && !reverted.has(node))].sort(),
  };
}

/** The nodes that the run leaves without the plan's current revision, or without the work that it was for. */
function behindAfter(progress: RunProgress, state: RunState): string[] {
  const { work, tasks, forward, backward, failedNodes } = progress;
  if (backward) {
    return [...tasks.values()]
      .filter(({ id, state }) => backward.task(id) && state !== TaskState.SUCCEEDED)
      .map(({ node }) => node);
  }
  const { head, nodes = [] } = work?.revision ? planRecordAt(progress, work, state) : {};
  const lacking = nodes.filter(({ reached, debt }) => reached !== head || debt).map(({ name }) => name);
  const failed = [...tasks.values()].filter(({ node, state }) => state === TaskState.FAILED && failedNodes.has(node));
  // A task that gives a node its membership without a new revision is the node's part of a patch or a reboot.
  const unreached = [...tasks.values()].filter(
    ({ id, state }) =>
      !work?.revision &&
      !work?.repairsTo &&
      [TaskState.WAITING, TaskState.SKIPPED].includes(state) &&
      forward.task(id)?.membership?.plan,
  );
  const unfinished = [...failed, ...unreached].flatMap(({ id }) => forward.task(id) ?? []).flatMap(subjectsOf);
  return [...lacking, ...(work?.skipped ?? []), ...unfinished].filter((node) => !work?.removed.includes(node));
}
