import { create } from "@bufbuild/protobuf";
import type { TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type PlannedTask, PlannedTaskSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";

/** The id under which an agent journals a task. */
export function agentTaskId(run: string, task: string): string {
  return `${run}/${task}`;
}

/**
 * The tasks that undo `started`, which must be in the order of starting. Waves go back newest first, and nodes that
 * waited for each other within a wave go back one after the other. No revert waits for another to succeed, so one node
 * that is down does not leave the rest changed.
 */
export function revertTasks(
  run: string,
  started: readonly PlannedTask[],
  firstWave: number,
  statuses: ReadonlyMap<string, TaskStatus> = new Map(),
): PlannedTask[] {
  const turns = new Map<string, { readonly task: PlannedTask; readonly turn: number }>();
  const lastTurnOfNode = new Map<string, number>();
  const rounds = new Map<number, Map<string, PlannedTask[]>>();
  let wave = -1;
  let waveStart = 0;
  let lastTurn = -1;
  for (const task of started) {
    if (task.wave !== wave) [wave, waveStart] = [task.wave, lastTurn + 1];
    let turn = Math.max(waveStart, lastTurnOfNode.get(task.node) ?? 0);
    for (const id of task.after) {
      const earlier = turns.get(id);
      if (earlier) turn = Math.max(turn, earlier.turn + (earlier.task.node === task.node ? 0 : 1));
    }
    turns.set(task.id, { task, turn });
    lastTurnOfNode.set(task.node, turn);
    lastTurn = Math.max(lastTurn, turn);
    if (!task.revertible) continue;
    const round = rounds.get(turn) ?? new Map<string, PlannedTask[]>();
    rounds.set(turn, round.set(task.node, [...(round.get(task.node) ?? []), task]));
  }
  return [...rounds]
    .sort(([a], [b]) => b - a)
    .flatMap(([, round], index) =>
      [...round].map(([node, tasks]) =>
        create(PlannedTaskSchema, {
          id: `revert/${index}/${node}`,
          node,
          phase: "revert",
          wave: firstWave + index,
          steps: [
            ...tasks.flatMap((task) => quorumChecks(task, statuses.get(task.id))),
            { id: "revert", kind: { case: "revert", value: { taskIds: tasks.map(({ id }) => agentTaskId(run, id)) } } },
          ],
        }),
      ),
    );
}

/** The quorum checks for a revert, which restarts etcd as the change did. A task that its check stopped needs none. */
function quorumChecks({ steps }: PlannedTask, status: TaskStatus | undefined): Step[] {
  return steps.filter(({ id, kind }) => kind.case === "quorumCheck" && status?.failure?.step !== id);
}
