import { create } from "@bufbuild/protobuf";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type Run,
  type RunEvent,
  RunEventSchema,
  RunSchema,
  RunState,
  TaskState,
  type TaskStatus,
  TaskStatusSchema,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import type { RunEntry, RunWork, TaskOutcome } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { absenceOf } from "../../shared/task-inputs.ts";
import { isActive } from "../store/run-store.ts";
import { revertTasks } from "./revert-tasks.ts";
import { Schedule } from "./schedule.ts";

export const CANCEL_GRACE_MS = 30_000;

/** A run as its journal tells it. It does no I/O: every replica that reads the same entries has the same picture. */
export class RunProgress {
  run: Run = create(RunSchema);
  work: RunWork | undefined;
  /** The highest epoch that a leader has written with, and the highest that an agent has refused a task for. */
  epoch = 0n;
  agentEpoch = 0n;
  cancelledBy: string | undefined;
  /** The task whose failure stopped the run. */
  haltedBy: PlannedTask | undefined;
  /** Every wave below this one has passed. */
  passedBelow = 0;
  forward = new Schedule([]);
  backward: Schedule | undefined;
  readonly tasks = new Map<string, TaskStatus>();
  readonly failedNodes = new Set<string>();
  /** What watchers are told, from the start. */
  readonly events: RunEvent[] = [];
  readonly warnings: Problem[] = [];
  /** Tasks whose outputs are in an object of their own, and nodes with secrets to delete when the run ends. */
  readonly storedOutputs = new Set<string>();
  readonly holdingSecrets = new Set<string>();
  #cutOff = new AbortController();
  readonly #outputs = new Map<string, Record<string, string>>();
  #now = 0n;

  get ended(): boolean {
    return this.run.state !== RunState.UNSPECIFIED && !isActive(this.run);
  }

  get schedule(): Schedule {
    return this.backward ?? this.forward;
  }

  /** Aborts once the tasks that were running at a cancel have had their time. */
  get cutOff(): AbortSignal {
    return this.#cutOff.signal;
  }

  /** Whether tasks may no longer start. A rollback that is cancelled goes on until the cut-off. */
  get stopping(): boolean {
    return this.cutOff.aborted || (!this.backward && (this.haltedBy !== undefined || this.cancelledBy !== undefined));
  }

  ready(): PlannedTask[] {
    return this.stopping || this.ended ? [] : this.schedule.ready();
  }

  /** The task, if it has been dispatched and has no outcome yet. */
  runningTask(id: string): PlannedTask | undefined {
    return !this.ended && this.schedule.running.has(id) ? this.schedule.task(id) : undefined;
  }

  /**
   * The task's inputs that follow from the journal itself: which of its optional predecessors are absent, and the
   * outputs that kkctl's first release put there.
   */
  inputsOf({ after, optionalAfter }: PlannedTask): Record<string, string> {
    const absent = optionalAfter
      .flatMap((id) => this.tasks.get(id) ?? [])
      .filter(({ state }) => state !== TaskState.SUCCEEDED);
    return Object.fromEntries([
      ...[...after, ...optionalAfter].flatMap((id) => Object.entries(this.#outputs.get(id) ?? {})),
      ...absent.map(({ id, node }) => [absenceOf(node), id]),
    ]);
  }

  /** Applies one journal entry. `work` is the object that the entry names, if it names one. */
  apply({ unixMs, epoch, kind }: RunEntry, work?: RunWork): void {
    if (this.ended || (epoch > 0n && epoch < this.epoch)) return;
    if (epoch > 0n) this.epoch = epoch;
    this.#now = unixMs;
    if (kind.case === "change" && kind.value.run) this.#change(kind.value.run, work);
    else if (kind.case === "dispatched") this.#start(kind.value);
    else if (kind.case === "outcome") this.#end(kind.value);
    else if (kind.case === "note") this.#tell(kind);
    else if (kind.case === "progress" && this.runningTask(kind.value.task)) this.#tell(kind);
    else if (kind.case === "cutOff") this.#cutOff.abort();
    else if (kind.case === "cancel" && this.cancelledBy === undefined) {
      this.cancelledBy = kind.value;
      this.#tell({
        case: "note",
        value: `${kind.value} cancelled the run; what is under way has ${CANCEL_GRACE_MS / 1000} s to finish`,
      });
    }
  }

  #change(run: Run, work: RunWork | undefined): void {
    const changed = run.state !== this.run.state;
    this.run = run;
    if (run.state === RunState.ROLLING_BACK ? !this.backward : this.ended) this.#skipWaiting();
    if (changed) this.#tell({ case: "run", value: run });
    if (work && !this.work) {
      this.work = work;
      this.forward = this.#plan(work.graph?.tasks ?? []);
    }
    if (run.state === RunState.ROLLING_BACK && !this.backward) {
      const lastWave = (this.work?.graph?.tasks ?? []).reduce((last, { wave }) => Math.max(last, wave), 0);
      this.#cutOff = new AbortController();
      this.backward = this.#plan(revertTasks(run.id, this.forward.started, lastWave + 1, this.tasks));
    }
  }

  #plan(tasks: readonly PlannedTask[]): Schedule {
    for (const { id, node, phase, wave } of tasks) {
      this.#set(create(TaskStatusSchema, { id, node, phase, wave, state: TaskState.WAITING }));
    }
    return new Schedule(tasks);
  }

  #start(id: string): void {
    if (this.schedule.start(id)) this.#update(id, { state: TaskState.RUNNING, startedUnixMs: this.#now });
  }

  /** Records a task's first outcome. A task that was delivered twice can have a second, which is ignored. */
  #end(outcome: TaskOutcome): void {
    const { task: id, state, failure, changes, outputs, agentEpoch, resultUnknown } = outcome;
    const task = this.runningTask(id);
    if (agentEpoch > this.agentEpoch) this.agentEpoch = agentEpoch;
    if (!task || agentEpoch > 0n) return;
    this.#outputs.set(id, outputs);
    if (outcome.outputsStored) this.storedOutputs.add(id);
    if (outcome.needsEndRun) this.holdingSecrets.add(task.node);
    this.warnings.push(...outcome.warnings);
    this.#update(id, { state, failure, changes, resultUnknown, endedUnixMs: this.#now });
    for (const skipped of this.schedule.end(id, state)) this.#update(skipped.id, { state: TaskState.SKIPPED });
    if (this.backward || this.cutOff.aborted) return;
    if (state === TaskState.FAILED) {
      this.failedNodes.add(task.node);
      if (task.critical || this.failedNodes.size > (this.work?.graph?.maxFailures ?? 0)) this.haltedBy ??= task;
    }
    if (!this.haltedBy) this.passedBelow = this.forward.wave;
  }

  #skipWaiting(): void {
    for (const { id, state } of this.tasks.values()) {
      if (state === TaskState.WAITING) this.#update(id, { state: TaskState.SKIPPED });
    }
  }

  #update(id: string, change: Partial<TaskStatus>): void {
    const status = this.tasks.get(id);
    if (status) this.#set({ ...status, ...change });
  }

  #set(status: TaskStatus): void {
    this.tasks.set(status.id, status);
    this.#tell({ case: "task", value: status });
  }

  #tell(kind: RunEvent["kind"]): void {
    this.events.push(create(RunEventSchema, { unixMs: this.#now, kind }));
  }
}
