import type { LogView, ProblemView, RunMessage, RunView, StepView, TaskView } from "../model.ts";

/** A run, as far as its events have come. */
export class RunRecord {
  run: RunView | undefined;
  readonly tasks = new Map<string, TaskView>();
  /** The steps that have started, by task. */
  readonly steps = new Map<string, StepView[]>();
  readonly log: LogView[] = [];

  add({ run, task, step, log }: RunMessage): void {
    if (run) this.run = run;
    if (task) this.tasks.set(task.id, task);
    if (step) this.steps.set(step.task, [...(this.steps.get(step.task) ?? []), step]);
    if (log) this.log.push(log);
  }

  /** The run's problems, failures first. A run lists its failures only when it ends; until then its tasks' are used. */
  problems(): ProblemView[] {
    const failures = new Map<string, ProblemView>();
    for (const { failure } of this.run?.ended ? [] : this.tasks.values()) {
      if (!failure) continue;
      const key = `${failure.step} ${failure.message}`;
      failures.set(key, { ...failure, nodes: [...(failures.get(key)?.nodes ?? []), ...failure.nodes] });
    }
    return [...failures.values(), ...(this.run?.problems ?? [])];
  }
}
