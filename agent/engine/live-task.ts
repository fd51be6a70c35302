import type { MessageInitShape } from "@bufbuild/protobuf";
import type { RunTaskRequest, RunTaskResponseSchema, TaskResult } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { ProgressInit, TaskControl } from "./task-scope.ts";

type Event = MessageInitShape<typeof RunTaskResponseSchema>;
type Outcome = { readonly result: TaskResult } | { readonly error: unknown };

const HEARTBEAT_MS = 5000;
// A caller that reads slowly, or attaches late, misses older lines. It never holds the task up.
const KEPT_PROGRESS = 1000;

/** A task that is queued or running, which any number of callers can follow. */
export class LiveTask implements TaskControl {
  readonly request: RunTaskRequest;

  /** The task's epoch, which rises when a newer leader attaches. */
  epoch: bigint;
  readonly #kill = new AbortController();
  readonly #stop = new AbortController();
  readonly #cancel = new AbortController();
  readonly #waiters = new Set<() => void>();
  #progress: ProgressInit[] = [];
  #dropped = 0;
  #outcome?: Outcome;

  constructor(request: RunTaskRequest) {
    this.request = request;
    this.epoch = request.header?.epoch ?? 0n;
  }

  get signal(): AbortSignal {
    return this.#kill.signal;
  }

  get stop(): AbortSignal {
    return this.#stop.signal;
  }

  stopAtNextStep(reason: Error): void {
    this.#stop.abort(reason);
  }

  get cancelled(): AbortSignal {
    return this.#cancel.signal;
  }

  cancel(reason: Error): void {
    this.#stop.abort(reason);
    this.#cancel.abort();
  }

  kill(): void {
    this.#cancel.abort();
    this.#kill.abort();
  }

  report(progress: ProgressInit): void {
    if (this.#progress.push(progress) > 2 * KEPT_PROGRESS) {
      this.#dropped += this.#progress.splice(0, KEPT_PROGRESS).length;
    }
    this.#wake();
  }

  finish(outcome: Outcome): void {
    this.#outcome = outcome;
    this.#wake();
  }

  /** Streams progress and heartbeats, then the result. It throws if the task was stopped. */
  async *follow(signal?: AbortSignal): AsyncIterable<Event> {
    for (let next = 0; !signal?.aborted; ) {
      next = Math.max(next, this.#dropped);
      const progress = this.#progress[next - this.#dropped];
      if (progress) {
        next += 1;
        yield { event: { case: "progress", value: progress } };
      } else if (this.#outcome) {
        yield { event: { case: "result", value: await this.result() } };
        return;
      } else if (!(await this.#news())) {
        yield { event: { case: "heartbeat", value: {} } };
      }
    }
  }

  async result(): Promise<TaskResult> {
    while (!this.#outcome) await this.#news();
    if ("error" in this.#outcome) throw this.#outcome.error;
    return this.#outcome.result;
  }

  /** Waits for progress or the result. It gives false if a heartbeat's time passes without either. */
  #news(): Promise<boolean> {
    return new Promise((resolve) => {
      const end = (news: boolean): void => {
        clearTimeout(timer);
        this.#waiters.delete(wake);
        resolve(news);
      };
      const wake = (): void => end(true);
      const timer = setTimeout(end, HEARTBEAT_MS, false);
      this.#waiters.add(wake);
    });
  }

  #wake(): void {
    for (const wake of this.#waiters) wake();
  }
}
