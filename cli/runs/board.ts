import { type Run, type RunEvent, TaskState, type TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { byName, counted } from "../../shared/words.ts";
import { oneLine } from "../output/format.ts";
import { clip, type Paint, type Style } from "../output/terminal.ts";
import { hasEnded, runStateName, timeTaken } from "./describe.ts";

/** Each node state's colour, in the order in which nodes get room on a screen that is too small for all. */
const NODE_STATES = { failed: "red", running: "cyan", waiting: "dim", skipped: "yellow", done: "green" } as const;
type NodeState = keyof typeof NODE_STATES;

interface NodeProgress {
  readonly tasks: Map<string, TaskStatus>;
  activity: string;
}

interface Row {
  readonly node: string;
  readonly nodeState: NodeState;
  readonly detail: string;
}

export interface Screen {
  readonly rows: number;
  readonly columns: number;
}

/** Where each node of a run stands, drawn to fit a screen however many nodes there are. */
export class RunBoard {
  readonly #nodes = new Map<string, NodeProgress>();
  #names: string[] = [];
  #run: Run;

  constructor(run: Run) {
    this.#run = run;
  }

  /** Adds the tasks that no event has mentioned yet. */
  expect(tasks: readonly TaskStatus[]): void {
    for (const task of tasks) {
      const known = this.#progressOf(task.node).tasks;
      if (!known.has(task.id)) known.set(task.id, task);
    }
  }

  record({ kind }: RunEvent): void {
    if (kind.case === "run") this.#run = kind.value;
    if (kind.case === "progress") this.#progressOf(kind.value.node).activity = kind.value.progress?.kind.value ?? "";
    if (kind.case === "task") {
      const progress = this.#progressOf(kind.value.node);
      progress.tasks.set(kind.value.id, kind.value);
      progress.activity = "";
    }
  }

  draw({ rows: height, columns }: Screen, paint: Paint): string {
    if (this.#names.length !== this.#nodes.size) this.#names = [...this.#nodes.keys()].sort(byName);
    const rows = this.#names.map((node) => rowOf(node, this.#progressOf(node), hasEnded(this.#run)));
    const groups = Object.keys(NODE_STATES).map((name) => rows.filter(({ nodeState }) => nodeState === name));
    const room = Math.max(height - 5, 1);
    const shown = rows.length <= room ? rows : groups.flat().slice(0, room);
    const width = Math.max(0, ...shown.map(({ node }) => node.length));
    const tally = groups.flatMap((group) => (group[0] ? [`${group.length} ${group[0].nodeState}`] : []));
    const { operation, plan } = this.#run;
    const lines: [Style | undefined, string][] = [
      ["bold", `${operation} ${plan}: ${runStateName(this.#run)}, ${timeTaken(this.#run)}`],
      ...shown.map(({ node, nodeState, detail }): [Style, string] => [
        NODE_STATES[nodeState],
        `  ${node.padEnd(width)}  ${nodeState.padEnd(7)}  ${oneLine(detail)}`,
      ]),
    ];
    if (shown.length < rows.length) lines.push(["dim", `  … and ${rows.length - shown.length} more`]);
    if (rows.length > 0) lines.push([undefined, `${counted(rows.length, "node")}: ${tally.join(", ")}`]);
    return lines.map(([style, line]) => (style ? paint(style, clip(line, columns)) : clip(line, columns))).join("\n");
  }

  #progressOf(node: string): NodeProgress {
    const progress = this.#nodes.get(node) ?? { tasks: new Map(), activity: "" };
    this.#nodes.set(node, progress);
    return progress;
  }
}

function rowOf(node: string, { tasks: byId, activity }: NodeProgress, ended: boolean): Row {
  const tasks = [...byId.values()];
  const first = (wanted: TaskState): TaskStatus | undefined => tasks.find(({ state }) => state === wanted);
  const running = first(TaskState.RUNNING);
  if (running && !ended) {
    return { node, nodeState: "running", detail: `${running.phase} ${timeTaken(running)}  ${activity}` };
  }
  const failed = first(TaskState.FAILED);
  if (failed) return { node, nodeState: "failed", detail: `${failed.phase}: ${failed.failure?.message ?? ""}` };
  const next = first(TaskState.WAITING) ?? running ?? first(TaskState.SKIPPED);
  if (next) {
    const waiting = !ended && next.state === TaskState.WAITING;
    return { node, nodeState: waiting ? "waiting" : "skipped", detail: next.phase };
  }
  const changes = tasks.reduce((sum, task) => sum + task.changes.length, 0);
  return { node, nodeState: "done", detail: changes > 0 ? counted(changes, "change") : "no change" };
}
