import { create } from "@bufbuild/protobuf";
import { type GetTaskResponse, TaskFate } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import {
  type GetRunResponse,
  GetRunResponseSchema,
  TaskState,
  type TaskStatus,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { tallyOf } from "./outcome.ts";
import { agentTaskId } from "./revert-tasks.ts";
import type { RunProgress } from "./run-progress.ts";
import type { Services } from "./services.ts";

const ASK_TIMEOUT_MS = 5_000;

/** Gives a run and its tasks. It asks the agents for results that were lost, and stores those that it gets. */
export async function withLateResults(
  { store, pool }: Pick<Services, "store" | "pool">,
  progress: RunProgress,
  signal: AbortSignal,
): Promise<GetRunResponse> {
  const { run, ended, work } = progress;
  const journalled = create(GetRunResponseSchema, { run, tasks: [...progress.tasks.values()] });
  if (!ended || run.unknownNodes.length === 0) return journalled;
  const known = (await store.runs.lateResults(run.id)) ?? journalled;

  const ask = async (task: TaskStatus): Promise<TaskStatus> => {
    const endpoint = task.resultUnknown && work?.agents[task.node];
    if (!endpoint) return task;
    const request = { id: agentTaskId(run.id, task.id) };
    const report = await pool
      .client(endpoint)
      .getTask(request, { signal, timeoutMs: ASK_TIMEOUT_MS })
      .catch(() => undefined);
    return report && isFinal(report) ? { ...task, ...resultOf(report, task) } : task;
  };
  const tasks = await Promise.all(known.tasks.map(ask));
  if (tasks.every((task, index) => task === known.tasks[index])) return known;
  const late = { ...known, tasks, run: { ...run, ...tallyOf(tasks, progress) } };
  await store.runs.putLateResults(late.run, late);
  return late;
}

export function isFinal({ fate }: GetTaskResponse): boolean {
  return [TaskFate.NEVER_STARTED, TaskFate.CUT_OFF, TaskFate.ENDED].includes(fate);
}

export function resultOf(
  { fate, failure, changes, reverted }: GetTaskResponse,
  lost: Pick<TaskStatus, "failure">,
): Pick<TaskStatus, "state" | "failure" | "changes" | "resultUnknown"> {
  const succeeded = fate === TaskFate.ENDED && !failure;
  return {
    state: succeeded ? TaskState.SUCCEEDED : TaskState.FAILED,
    failure: succeeded ? undefined : (failure ?? lost.failure),
    changes: reverted ? [] : changes,
    resultUnknown: false,
  };
}
