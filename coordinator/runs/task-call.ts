import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { onAbort } from "../../shared/abort.ts";
import { problem, problemsOn, toKkError } from "../../shared/errors.ts";
import type { TaskResult } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { Membership, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import {
  type AgentEndpoint,
  type TaskOutcome,
  TaskOutcomeSchema,
  type TaskTicket,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import { poll } from "../../shared/poll.ts";
import { redactProblem, secretsIn } from "../../shared/redact.ts";
import { formatDuration } from "../../shared/words.ts";
import { releaseOf, upgradeAgent } from "../agents/upkeep.ts";
import type { BlobDelivery } from "../blobs/delivery.ts";
import { isFinal, resultOf } from "./late-results.ts";
import { subjectsOf } from "./outcome.ts";
import { agentTaskId } from "./revert-tasks.ts";
import type { RunFeed } from "./run-feed.ts";
import type { Services } from "./services.ts";
import { TaskLog } from "./task-log.ts";

/** A call fails after this long without a heartbeat from the agent, as a host that loses power closes no connection. */
const SILENCE_MS = 20_000;
const RETRY_MS = { first: 100, longest: 2_000 };
const CALL_TIMEOUT_MS = 60_000;
const STOP_TIMEOUT_MS = 7_000;
const SLOW_MS = 5_000;
/**
 * The most broken connections for one task. Without a limit, an agent that keeps coming back would stall the run.
 */
const MOST_BREAKS = 8;

type TaskServices = Services & { readonly delivery: BlobDelivery };

/** Has an agent run a task, and gives the outcome. It gives undefined if the task has one or the ticket is stale. */
export async function performTask(
  services: TaskServices,
  feed: RunFeed,
  ticket: TaskTicket,
  signal: AbortSignal,
): Promise<TaskOutcome | undefined> {
  const task = feed.progress.runningTask(ticket.task);
  const endpoint = task && feed.progress.work?.agents[task.node];
  if (!task || !endpoint) return undefined;
  if (Object.keys(task.agentRelease).length > 0) return performUpgrade(services, feed, task, endpoint, signal);
  return new TaskCall(services, feed, task, endpoint, ticket.epoch, signal).perform();
}

/** Upgrades an agent. This can stop at any point, since an agent that is not told to keep a release falls back. */
async function performUpgrade(
  services: Services,
  { progress: { cutOff } }: RunFeed,
  { id: task, node, phase, agentRelease }: PlannedTask,
  endpoint: AgentEndpoint,
  stopped: AbortSignal,
): Promise<TaskOutcome> {
  try {
    const signal = AbortSignal.any([stopped, cutOff]);
    // The agent is restarting if a replica that has since died had begun this task.
    for await (const _ of poll({ intervalMs: RETRY_MS.longest, timeoutMs: services.timing.reattachMs, signal })) {
      if (await releaseOf(services, endpoint).catch(() => undefined)) break;
    }
    await upgradeAgent(services, endpoint, agentRelease, signal);
    const changes = [{ step: phase, summary: "upgrade the agent", irreversible: true }];
    return create(TaskOutcomeSchema, { task, state: TaskState.SUCCEEDED, changes });
  } catch (caught) {
    stopped.throwIfAborted();
    const cancelled = problem({
      code: "cancelled",
      message: "the agent's upgrade was stopped, as it did not finish soon after the cancel",
      remedy: "An agent that was still on trial falls back by itself. Run `kkctl agent upgrade` again to finish.",
      nodes: [node],
    });
    const failure = cutOff.aborted ? cancelled : problemsOn(node, caught)[0];
    return create(TaskOutcomeSchema, { task, state: TaskState.FAILED, failure });
  }
}

class TaskCall {
  readonly #services: TaskServices;
  readonly #feed: RunFeed;
  readonly #task: PlannedTask;
  readonly #endpoint: AgentEndpoint;
  readonly #epoch: bigint;
  /** Aborts when this replica stops. `#over` aborts then too, and at a cancel's cut-off. */
  readonly #stopped: AbortSignal;
  readonly #over = new AbortController();
  readonly #log: TaskLog;
  /** The node's clock is taken to be right until its agent finds a task late. */
  #clockOffsetMs: number | undefined = 0;
  #breaks = 0;
  #mayHaveArrived = false;
  #silentSince: number | undefined;
  #sent = false;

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
    this.#stopped = signal;
    this.#log = new TaskLog(feed, task);
  }

  async perform(): Promise<TaskOutcome | undefined> {
    const { cutOff } = this.#feed.progress;
    const withdraw = [this.#stopped, cutOff].map((signal) => onAbort(signal, () => this.#over.abort()));
    if (cutOff.aborted) this.#over.abort();
    try {
      return await this.#persist();
    } catch (caught) {
      this.#stopped.throwIfAborted();
      if (!cutOff.aborted) throw caught;
      return await this.#cutOff();
    } finally {
      for (const forget of withdraw) forget();
    }
  }

  /** Repeats the call while the connection drops. The agent carries on meanwhile, and the next call attaches again. */
  async #persist(): Promise<TaskOutcome | undefined> {
    const { progress } = this.#feed;
    for (let pause = RETRY_MS.first; ; pause = Math.min(2 * pause, RETRY_MS.longest)) {
      this.#stopped.throwIfAborted();
      if (this.#feed.broken || !progress.runningTask(this.#task.id) || progress.epoch > this.#epoch) return undefined;
      try {
        return await this.#attempt();
      } catch (caught) {
        this.#signal.throwIfAborted();
        const { code } = toKkError(caught);
        if (code !== "unreachable" && code !== "task-late") return this.#failed(caught);
        if (code === "task-late") this.#clockOffsetMs = undefined;
        if (this.#silentSince === undefined || code === "task-late") this.#breaks += 1;
        if (this.#silentSince === undefined && code === "unreachable") {
          this.#log.say(`the agent does not answer; waiting for it for up to ${this.#waitMs / 1000} s`);
        }
        this.#silentSince ??= performance.now();
        if (this.#breaks > MOST_BREAKS || performance.now() - this.#silentSince > this.#waitMs)
          return this.#failed(caught);
        await sleep(pause, undefined, { signal: this.#signal });
      }
    }
  }

  get #signal(): AbortSignal {
    return this.#over.signal;
  }

  get #waitMs(): number {
    const usual = (this.#feed.progress.work?.graph?.waitForAgentSeconds ?? 0) * 1000;
    return this.#task.downtimeSeconds * 1000 || usual || this.#services.timing.reattachMs;
  }

  async #attempt(): Promise<TaskOutcome> {
    const { id: task } = this.#task;
    this.#signal.throwIfAborted();
    if (!(await this.#sendBlobs())) return create(TaskOutcomeSchema, { task, state: TaskState.SKIPPED });
    const { failure, changes, outputs, warnings, needsConfirmation, needsEndRun } = await this.#services.pool.inTurn(
      (leave) => this.#run(leave),
    );
    if (needsConfirmation) await this.#confirm(this.#signal, CALL_TIMEOUT_MS);
    const outputsStored = Object.keys(outputs).length > 0;
    if (outputsStored) await this.#services.store.runs.putOutputs(this.#feed.progress.run.id, task, outputs);
    const named = (found: Problem): Problem => ({
      ...redactProblem(found, this.#log.redact),
      nodes: found.nodes.length > 0 ? found.nodes : subjectsOf(this.#task),
    });
    return create(TaskOutcomeSchema, {
      task,
      state: failure ? TaskState.FAILED : TaskState.SUCCEEDED,
      failure: failure && named(failure),
      warnings: warnings.map(named),
      changes,
      outputsStored,
      needsEndRun,
    });
  }

  /** Stops the task after a cancel. The agent stops where it can, and keeps what it has done. */
  async #cutOff(): Promise<TaskOutcome> {
    const { id: task, node, phase } = this.#task;
    const message = "the task was stopped, as it did not finish soon after the cancel";
    const failure = problem({
      code: "cancelled",
      message,
      remedy: "Apply again to finish it.",
      nodes: [node],
      step: phase,
    });
    const agent = this.#services.pool.client(this.#endpoint);
    const options = { signal: this.#stopped, timeoutMs: STOP_TIMEOUT_MS };
    const header = this.#header();
    // An agent of kkctl's first release has only the second of these calls, and finishes the task.
    await agent.stopTask({ header }, options).catch(() => {});
    await this.#confirm(this.#stopped, STOP_TIMEOUT_MS).catch(() => {});
    const report = await agent.getTask({ id: header.id }, options).catch(() => undefined);
    const result = report && isFinal(report) ? resultOf(report, { failure }) : { failure, resultUnknown: true };
    return create(TaskOutcomeSchema, { task, state: TaskState.FAILED, ...result });
  }

  /** Sends the blobs that the agent lacks, or gives false if the run stops first. The task cannot have started then. */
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
      const { size = 0n } = this.#task.blobs.find((blob) => blob.digest === digest) ?? {};
      const slow = setTimeout(
        () => this.#log.say(`receiving a file${size > 0n ? ` of ${Math.ceil(Number(size) / 1e6)} MB` : ""}`),
        SLOW_MS,
      );
      await delivery.deliver(this.#endpoint, digest, signal).finally(() => clearTimeout(slow));
      this.#silentSince = undefined;
    }
    return true;
  }

  /** `heard` is called whenever the agent says something. */
  async #run(heard: () => void): Promise<TaskResult> {
    const { pool } = this.#services;
    const { steps, revertible, towardRevision } = this.#task;
    const request = {
      header: this.#header(),
      steps,
      membership: this.#membership(),
      towardRevision,
      inputs: await this.#inputs(),
      secrets: secretsIn(steps, this.#feed.progress.work?.graph?.secrets ?? []),
      // A node that is cut off undoes the change while this still waits for it, so the run can say what happened.
      confirmSeconds: revertible ? Math.ceil((this.#waitMs * 2) / 3 / 1000) : 0,
    };
    this.#clockOffsetMs ??= await this.#measureClock();
    const agent = await pool.connect(this.#endpoint);
    this.#mayHaveArrived ||= pool.isOpen(this.#endpoint);
    const sentUnixMs = BigInt(Date.now() + this.#clockOffsetMs);
    this.#signal.throwIfAborted();
    const call = new AbortController();
    const abort = (): void => call.abort();
    const watchdog = setTimeout(abort, SILENCE_MS);
    const forget = onAbort(this.#signal, abort);
    let result: TaskResult | undefined;
    try {
      let position = 0;
      // The result is the last event. Leaving the loop there would cancel the call, which costs both sides more.
      for await (const { event } of agent.runTask({ ...request, sentUnixMs }, { signal: call.signal })) {
        watchdog.refresh();
        heard();
        this.#sent = true;
        this.#silentSince = undefined;
        if (event.case === "result") result = event.value;
        if (event.case === "progress") this.#log.report(event.value, position++);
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

  /** Confirms the change over a new connection, since only that shows that it has not cut the node off. */
  async #confirm(signal: AbortSignal, timeoutMs: number): Promise<void> {
    const agent = await this.#services.pool.reconnect(this.#endpoint);
    await agent.confirm({ header: this.#header() }, { signal, timeoutMs });
  }

  async #measureClock(): Promise<number> {
    const agent = this.#services.pool.client(this.#endpoint);
    const { facts } = await agent.getFacts({ archOnly: true }, { signal: this.#signal, timeoutMs: CALL_TIMEOUT_MS });
    return Number(facts?.host?.clockUnixMs ?? 0) - Date.now();
  }

  #membership(): Membership | undefined {
    const { membership } = this.#task;
    const { revision, before } = this.#feed.progress.work ?? {};
    const made = [revision, ...(before?.revisions ?? [])].find((known) => known?.number === membership?.revision);
    return membership && { ...membership, origin: membership.origin || (made?.run ?? "") };
  }

  async #inputs(): Promise<Record<string, string>> {
    const { progress } = this.#feed;
    const stored = [...this.#task.after, ...this.#task.optionalAfter].filter((id) => progress.storedOutputs.has(id));
    const outputs = await Promise.all(stored.map((id) => this.#services.store.runs.outputs(progress.run.id, id)));
    return Object.assign(progress.inputsOf(this.#task), ...outputs);
  }

  #header(): { id: string; run: string; epoch: bigint } {
    const { id: run } = this.#feed.progress.run;
    return { id: agentTaskId(run, this.#task.id), run, epoch: this.#epoch };
  }

  #inTermsOfDowntime(found: Problem): Problem {
    if (this.#task.downtimeSeconds === 0 || found.code !== "unreachable" || this.#breaks > MOST_BREAKS) return found;
    const message = `the node did not come back within ${formatDuration(this.#waitMs)}: ${found.message}`;
    const remedy = "Look at its console. When it is back, run the command again, which begins with this node.";
    return { ...found, message, remedy };
  }

  async #failed(caught: unknown): Promise<TaskOutcome> {
    const { id: task, node, phase } = this.#task;
    if (toKkError(caught).code === "stale-epoch") {
      const agent = this.#services.pool.client(this.#endpoint);
      const { facts } = await agent.getFacts({}, { signal: this.#signal, timeoutMs: CALL_TIMEOUT_MS });
      if (facts && facts.epoch > this.#epoch) return create(TaskOutcomeSchema, { task, agentEpoch: facts.epoch });
    }
    const [found] = problemsOn(node, caught).map((one) => this.#inTermsOfDowntime(one));
    return create(TaskOutcomeSchema, {
      task,
      state: TaskState.FAILED,
      failure: found && { ...found, step: found.step || phase },
      resultUnknown:
        this.#mayHaveArrived && (found?.code === "unreachable" || this.#sent) && found?.code !== "not-confirmed",
    });
  }
}
