import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { onAbort } from "../../shared/abort.ts";
import { problemsOn, toKkError } from "../../shared/errors.ts";
import type { Progress, TaskResult } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import {
  type AgentEndpoint,
  type TaskOutcome,
  TaskOutcomeSchema,
  type TaskTicket,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { BlobDelivery } from "../fleet/blob-delivery.ts";
import type { Services } from "../services.ts";
import { runEntry } from "../store/run-store.ts";
import { agentTaskId } from "./revert-tasks.ts";
import type { RunFeed } from "./run-feed.ts";

/** Several of an agent's heartbeats. A host that loses power closes no connection. */
const SILENCE_MS = 20_000;
const RETRY_MS = { first: 100, longest: 2_000 };
const CALL_TIMEOUT_MS = 60_000;
const MOST_LOG_LINES = 5_000;

type TaskServices = Services & { readonly delivery: BlobDelivery };

/** The task's outcome, or undefined if it has one already or the ticket is from an earlier leader. */
export async function performTask(
  services: TaskServices,
  feed: RunFeed,
  ticket: TaskTicket,
  signal: AbortSignal,
): Promise<TaskOutcome | undefined> {
  const task = feed.progress.runningTask(ticket.task);
  const endpoint = task && feed.progress.work?.agents[task.node];
  return task && endpoint && new TaskCall(services, feed, task, endpoint, ticket.epoch, signal).perform();
}

class TaskCall {
  readonly #services: TaskServices;
  readonly #feed: RunFeed;
  readonly #task: PlannedTask;
  readonly #endpoint: AgentEndpoint;
  readonly #epoch: bigint;
  readonly #signal: AbortSignal;
  #silentSince: number | undefined;
  #sent = false;
  #logLines = 0;
  readonly #told: (string | undefined)[] = [];

  constructor(
    services: TaskServices,
    feed: RunFeed,
    task: PlannedTask,
    endpoint: AgentEndpoint,
    epoch: bigint,
    signal: AbortSignal,
  ) {
    this.#services = services;
    this.#feed = feed;
    this.#task = task;
    this.#endpoint = endpoint;
    this.#epoch = epoch;
    this.#signal = signal;
  }

  /** The agent carries on when the connection drops, so the same call attaches to the task again. */
  async perform(): Promise<TaskOutcome | undefined> {
    const { progress } = this.#feed;
    const task = this.#task.id;
    for (let pause = RETRY_MS.first; ; pause = Math.min(2 * pause, RETRY_MS.longest)) {
      if (this.#feed.broken || !progress.runningTask(task) || progress.epoch > this.#epoch) return undefined;
      try {
        return await this.#attempt();
      } catch (caught) {
        this.#signal.throwIfAborted();
        if (toKkError(caught).code !== "unreachable") return this.#failed(caught);
        this.#silentSince ??= performance.now();
        if (performance.now() - this.#silentSince > this.#services.timing.reattachMs) return this.#failed(caught);
        await sleep(pause, undefined, { signal: this.#signal });
      }
    }
  }

  async #attempt(): Promise<TaskOutcome> {
    const task = this.#task.id;
    if (!(await this.#sendBlobs())) return create(TaskOutcomeSchema, { task, state: TaskState.SKIPPED });
    const { failure, changes, outputs, needsConfirmation } = await this.#run();
    if (needsConfirmation) await this.#confirm();
    const state = failure ? TaskState.FAILED : TaskState.SUCCEEDED;
    const named = failure && { ...failure, nodes: failure.nodes.length > 0 ? failure.nodes : [this.#task.node] };
    return create(TaskOutcomeSchema, { task, state, failure: named, changes, outputs });
  }

  /** False if the run has stopped meanwhile. An agent that lacks a blob cannot have started the task. */
  async #sendBlobs(): Promise<boolean> {
    if (this.#task.blobs.length === 0 || this.#sent) return true;
    const agent = this.#services.pool.client(this.#endpoint);
    const signal = this.#signal;
    const wanted = { digests: this.#task.blobs.map(({ digest }) => digest) };
    const { digests } = await agent.findMissingBlobs(wanted, { signal, timeoutMs: CALL_TIMEOUT_MS });
    const { delivery } = this.#services;
    const held = wanted.digests.filter((digest) => !digests.includes(digest));
    await Promise.all(held.map((digest) => delivery.noteHolder(this.#endpoint, digest)));
    for (const digest of digests) {
      if (this.#feed.progress.stopping) return false;
      await delivery.deliver(this.#endpoint, digest, signal);
      this.#silentSince = undefined;
    }
    return true;
  }

  async #run(): Promise<TaskResult> {
    const { pool, timing } = this.#services;
    const { progress } = this.#feed;
    const { steps, membership, revertible } = this.#task;
    // A node that is cut off undoes the change while this still waits for it, so the run can say what happened.
    const confirmSeconds = revertible ? Math.ceil((timing.reattachMs * 2) / 3 / 1000) : 0;
    const secrets = progress.work?.graph?.secrets;
    const request = {
      header: this.#header(),
      steps,
      membership,
      inputs: progress.inputsOf(this.#task),
      secrets,
      confirmSeconds,
    };
    const agent = await pool.connect(this.#endpoint);
    this.#signal.throwIfAborted();
    const call = new AbortController();
    const abort = (): void => call.abort();
    const watchdog = setTimeout(abort, SILENCE_MS);
    const forget = onAbort(this.#signal, abort);
    let result: TaskResult | undefined;
    try {
      let position = 0;
      // The result is the last event. Leaving the loop there would cancel the call, which costs both sides more.
      for await (const { event } of agent.runTask(request, { signal: call.signal })) {
        watchdog.refresh();
        this.#sent = true;
        this.#silentSince = undefined;
        if (event.case === "result") result = event.value;
        if (event.case === "progress") this.#report(event.value, position++);
      }
      if (result) return result;
      throw pool.fail(this.#endpoint, "it ended the call with no result");
    } catch (caught) {
      if (result) return result;
      throw call.signal.aborted ? pool.fail(this.#endpoint, `it was silent for ${SILENCE_MS / 1000} s`) : caught;
    } finally {
      clearTimeout(watchdog);
      forget();
    }
  }

  /** Only a new connection shows that the change has not cut the node off. */
  async #confirm(): Promise<void> {
    const agent = await this.#services.pool.reconnect(this.#endpoint);
    await agent.confirm({ header: this.#header() }, { signal: this.#signal, timeoutMs: CALL_TIMEOUT_MS });
  }

  #header(): { id: string; run: string; epoch: bigint } {
    const { id: run } = this.#feed.progress.run;
    return { id: agentTaskId(run, this.#task.id), run, epoch: this.#epoch };
  }

  #report(progress: Progress, position: number): void {
    // An agent tells a caller that attaches again what it has told before.
    if (this.#told[position] === progress.kind.value) return;
    if (position < MOST_LOG_LINES) this.#told[position] = progress.kind.value;
    const isLog = progress.kind.case === "log";
    if (isLog && ++this.#logLines > MOST_LOG_LINES + 1) return;
    const cut = isLog && this.#logLines > MOST_LOG_LINES;
    const kind = cut
      ? ({ case: "log", value: `[output after ${MOST_LOG_LINES} lines is not kept]` } as const)
      : progress.kind;
    const value = { task: this.#task.id, node: this.#task.node, progress: { ...progress, kind } };
    this.#feed.remark(runEntry({ case: "progress", value }));
  }

  async #failed(caught: unknown): Promise<TaskOutcome> {
    const { id: task, node, phase } = this.#task;
    if (toKkError(caught).code === "stale-epoch") {
      const agent = this.#services.pool.client(this.#endpoint);
      const { facts } = await agent.getFacts({}, { signal: this.#signal, timeoutMs: CALL_TIMEOUT_MS });
      if (facts && facts.epoch > this.#epoch) return create(TaskOutcomeSchema, { task, agentEpoch: facts.epoch });
    }
    const [found] = problemsOn(node, caught);
    return create(TaskOutcomeSchema, {
      task,
      state: TaskState.FAILED,
      failure: found && { ...found, step: found.step || phase },
    });
  }
}
