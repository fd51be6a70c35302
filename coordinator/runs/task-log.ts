import { create } from "@bufbuild/protobuf";
import { type Progress, ProgressSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { createOutputRedactor, type Redactor } from "../../shared/redact.ts";
import { runEntry } from "../store/run-store.ts";
import type { RunFeed } from "./run-feed.ts";

const MOST_LINES = 5_000;
const MOST_CHARACTERS = 2_000_000;

/** Redactors by a run's secrets, as making one is costly and a run has many tasks. */
const redactors = new WeakMap<readonly string[], Redactor>();

/** Writes one task's progress to its run's journal, each line once and up to a bound. */
export class TaskLog {
  /** Blanks every secret of the run in a program's output. An agent knows only those of its own node. */
  readonly redact: Redactor;
  readonly #feed: RunFeed;
  readonly #task: PlannedTask;
  readonly #told: (string | undefined)[] = [];
  #lines = 0;
  #characters = 0;

  constructor(feed: RunFeed, task: PlannedTask) {
    this.#feed = feed;
    this.#task = task;
    const secrets = feed.progress.work?.graph?.secrets ?? [];
    this.redact = redactors.get(secrets) ?? createOutputRedactor(secrets);
    redactors.set(secrets, this.redact);
  }

  /** Logs an agent's event. `position` counts from the call's start, as an agent repeats its events to a new call. */
  report(progress: Progress, position: number): void {
    const { kind } = progress;
    if (this.#told[position] === kind.value || (kind.case === "log" && this.#isFull)) return;
    if (!this.#isFull) this.#told[position] = kind.value;
    this.#write(
      kind.case === "log" ? { ...progress, kind: { case: "log", value: this.#admit(kind.value) } } : progress,
    );
  }

  /** Logs a line of the coordinator's own about the task. */
  say(value: string): void {
    this.#write(create(ProgressSchema, { kind: { case: "started", value } }));
  }

  get #isFull(): boolean {
    return this.#lines > MOST_LINES || this.#characters > MOST_CHARACTERS;
  }

  #admit(line: string): string {
    this.#lines += 1;
    this.#characters += line.length;
    return this.#isFull ? `[output after ${this.#lines - 1} lines is not kept]` : this.redact(line);
  }

  #write(progress: Progress): void {
    this.#feed.remark(runEntry({ case: "progress", value: { task: this.#task.id, node: this.#task.node, progress } }));
  }
}
