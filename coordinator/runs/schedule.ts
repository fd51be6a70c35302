import { TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";

interface Slot {
  readonly task: PlannedTask;
  readonly dependents: Slot[];
  state: TaskState;
  unmet: number;
}

/**
 * Decides which tasks may start, given those that have started and ended. It does no I/O, and no event scans the graph.
 */
export class Schedule {
  /** The tasks that have started, in that order. */
  readonly started: PlannedTask[] = [];
  readonly running = new Set<string>();
  readonly #slots = new Map<string, Slot>();
  readonly #waves = new Map<number, { readonly slots: Slot[]; open: number }>();
  /** Waves that have not begun, last first. */
  readonly #later: number[];
  #wave = -1;
  /** Tasks that wait only for their node, which runs one at a time. */
  readonly #queues = new Map<string, Set<Slot>>();
  readonly #busy = new Set<string>();
  readonly #idleWithWork = new Set<string>();

  constructor(tasks: readonly PlannedTask[]) {
    for (const task of tasks) {
      const slot: Slot = { task, dependents: [], state: TaskState.WAITING, unmet: task.after.length };
      this.#slots.set(task.id, slot);
      const wave = this.#waves.get(task.wave) ?? { slots: [], open: 0 };
      wave.open = wave.slots.push(slot);
      this.#waves.set(task.wave, wave);
    }
    for (const slot of this.#slots.values()) {
      for (const id of slot.task.after) this.#slots.get(id)?.dependents.push(slot);
    }
    this.#later = [...this.#waves.keys()].sort((a, b) => b - a);
    this.#advance();
  }

  /** The lowest wave with a task that has not ended. Infinity when all have. */
  get wave(): number {
    return this.#wave;
  }

  get finished(): boolean {
    return this.#wave === Number.POSITIVE_INFINITY;
  }

  task(id: string): PlannedTask | undefined {
    return this.#slots.get(id)?.task;
  }

  state(id: string): TaskState | undefined {
    return this.#slots.get(id)?.state;
  }

  ready(): PlannedTask[] {
    return [...this.#idleWithWork].flatMap((node) => {
      const [first] = this.#queues.get(node) ?? [];
      return first ? [first.task] : [];
    });
  }

  /** Marks a task as running. It gives false if the task is unknown or has started before. */
  start(id: string): boolean {
    const slot = this.#slots.get(id);
    if (slot?.state !== TaskState.WAITING) return false;
    const { node } = slot.task;
    slot.state = TaskState.RUNNING;
    this.started.push(slot.task);
    this.running.add(id);
    this.#queues.get(node)?.delete(slot);
    this.#busy.add(node);
    this.#idleWithWork.delete(node);
    return true;
  }

  /** Ends a running task, and gives those that are skipped because of it. */
  end(id: string, state: TaskState): PlannedTask[] {
    const slot = this.#slots.get(id);
    if (!slot || !this.running.delete(id)) return [];
    this.#close(slot, state);
    this.#busy.delete(slot.task.node);
    if (this.#queues.get(slot.task.node)?.size) this.#idleWithWork.add(slot.task.node);
    const skipped = state === TaskState.SUCCEEDED ? this.#unblock(slot) : this.#skipAfter(slot);
    this.#advance();
    return skipped;
  }

  #unblock({ dependents }: Slot): PlannedTask[] {
    for (const dependent of dependents) {
      dependent.unmet -= 1;
      if (dependent.task.wave === this.#wave) this.#offer(dependent);
    }
    return [];
  }

  #skipAfter(failed: Slot): PlannedTask[] {
    const skipped: PlannedTask[] = [];
    const reached = new Set(failed.dependents);
    for (const slot of reached) {
      if (slot.state !== TaskState.WAITING) continue;
      this.#close(slot, TaskState.SKIPPED);
      skipped.push(slot.task);
      for (const dependent of slot.dependents) reached.add(dependent);
    }
    return skipped;
  }

  #close(slot: Slot, state: TaskState): void {
    slot.state = state;
    const wave = this.#waves.get(slot.task.wave);
    if (wave) wave.open -= 1;
  }

  #offer(slot: Slot): void {
    if (slot.unmet > 0 || slot.state !== TaskState.WAITING) return;
    const { node } = slot.task;
    this.#queues.set(node, (this.#queues.get(node) ?? new Set()).add(slot));
    if (!this.#busy.has(node)) this.#idleWithWork.add(node);
  }

  #advance(): void {
    while (!this.finished && !this.#waves.get(this.#wave)?.open) {
      this.#wave = this.#later.pop() ?? Number.POSITIVE_INFINITY;
      for (const slot of this.#waves.get(this.#wave)?.slots ?? []) this.#offer(slot);
    }
  }
}

/** A task that could never start even if all others succeeded: it is in a cycle, or waits for a missing or later one. */
export function findStuckTask(tasks: readonly PlannedTask[]): PlannedTask | undefined {
  const schedule = new Schedule(tasks);
  const repeated = tasks.find((task) => schedule.task(task.id) !== task);
  if (repeated) return repeated;
  for (let ready = schedule.ready(); ready.length > 0; ready = schedule.ready()) {
    for (const { id } of ready) if (schedule.start(id)) schedule.end(id, TaskState.SUCCEEDED);
  }
  return tasks.find(({ id, wave }) => wave === schedule.wave && schedule.state(id) === TaskState.WAITING);
}
