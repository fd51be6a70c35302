import { Counter, Histogram, Registry } from "prom-client";
import { type Run, RunState, TaskState, type TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Logger } from "../../shared/log.ts";
import { constantLabel } from "../../shared/words.ts";

const SECONDS = [0.1, 0.5, 1, 5, 15, 60, 180, 600, 1800, 3600];

/** Counts and logs the work that this replica has done itself, so sums over replicas count nothing twice. */
export class Activity {
  readonly registry = new Registry();
  readonly #logger: Logger;
  readonly #runs = new Counter({
    name: "kkctl_runs_total",
    help: "Runs that this replica led to their end.",
    labelNames: ["plan", "operation", "state"],
    registers: [this.registry],
  });
  readonly #runSeconds = new Histogram({
    name: "kkctl_run_duration_seconds",
    help: "How long those runs took.",
    labelNames: ["plan", "operation"],
    buckets: SECONDS,
    registers: [this.registry],
  });
  readonly #tasks = new Counter({
    name: "kkctl_tasks_total",
    help: "Tasks that this replica saw to their end.",
    labelNames: ["plan", "state"],
    registers: [this.registry],
  });
  readonly #taskSeconds = new Histogram({
    name: "kkctl_task_duration_seconds",
    help: "How long those tasks took, from their dispatch.",
    labelNames: ["plan"],
    buckets: SECONDS,
    registers: [this.registry],
  });

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  runEnded(run: Run): void {
    const { plan, operation } = run;
    this.#runs.inc({ plan, operation, state: constantLabel(RunState[run.state]) });
    this.#runSeconds.observe({ plan, operation }, secondsOf(run));
  }

  taskEnded({ id: run, plan }: Run, task: TaskStatus): void {
    const { node, phase, changes, failure } = task;
    this.#tasks.inc({ plan, state: constantLabel(TaskState[task.state]) });
    this.#taskSeconds.observe({ plan }, secondsOf(task));
    const about = { plan, run, node, phase };
    for (const { step } of changes) this.#logger.debug({ ...about, step }, "a step made a change");
    if (failure) this.#logger.warn({ ...about, step: failure.step, code: failure.code }, failure.message);
    else this.#logger[changes.length > 0 ? "info" : "debug"]({ ...about, changes: changes.length }, "a task ended");
  }
}

/** A duration, never negative, although its two times can come from different replicas' clocks. */
function secondsOf({ startedUnixMs, endedUnixMs }: Run | TaskStatus): number {
  return Math.max(0, Number(endedUnixMs - startedUnixMs) / 1000);
}
