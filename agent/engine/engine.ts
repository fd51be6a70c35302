import { setTimeout as sleep } from "node:timers/promises";
import { create, fromJson, type MessageInitShape, toJsonString } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { KkError, messageOf } from "../../shared/errors.ts";
import {
  type GetTaskResponseSchema,
  type RunTaskRequest,
  RunTaskRequestSchema,
  TaskFate,
  type TaskHeader,
  type TaskResult,
  TaskResultSchema,
} from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { ChangeSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Logger } from "../../shared/log.ts";
import type { Host } from "../host/host.ts";
import type { Journal } from "../state/journal.ts";
import type { JournalRecord } from "../state/records.ts";
import { type NodeStore, purgePlanHistory, purgeSpentSecrets } from "../state/store.ts";
import { Confirmations } from "./confirmations.ts";
import { LiveTask } from "./live-task.ts";
import { runTask } from "./run-task.ts";
import { TaskScope } from "./task-scope.ts";

// This is long, as a package manager that is cut off leaves a mess. It is under the unit's TimeoutStopSec.
const SHUTDOWN_GRACE_MS = 25 * 60_000;
/** A program that is stuck in the kernel outlasts even SIGKILL, and the agent does not wait for it. */
const KILL_GRACE_MS = 30_000;
const START_WITHIN_MS = 15_000;
/** The unit's RuntimeDirectory. systemd removes it when the agent ends, so the file is never stale. */
const RUNTIME_FOLDER = "/run/kk-agent";

/** Runs tasks one at a time, once each, and only for the newest leader. */
export class Engine {
  readonly #store: NodeStore;
  readonly #log: Logger;
  readonly #live = new Map<string, LiveTask>();
  readonly #confirmations: Confirmations;
  #running?: LiveTask;
  #turns = 0;
  readonly #queue = pLimit(1);
  #closed = false;

  constructor(store: NodeStore, log: Logger) {
    this.#store = store;
    this.#log = log;
    this.#confirmations = new Confirmations(store, log, (work) => this.#inTurn(work));
  }

  /** Takes up the wait for a confirmation that the last process left. */
  start(): void {
    this.#confirmations.startWaiting();
  }

  get liveRun(): string {
    return this.#running?.request.header?.run ?? "";
  }

  /** A number that stays the same while nothing can have changed the node. It is undefined during a change. */
  get quietSince(): number | undefined {
    return this.#turns % 2 === 0 ? this.#turns : undefined;
  }

  /** Starts or queues the task, or attaches to it. `peer` names the connection that brought it. */
  submit(request: RunTaskRequest, peer = ""): LiveTask {
    const { id, epoch } = this.#admit(request.header);
    const known = this.#live.get(id);
    // A task that is stopping ends first, and is then resumed from the journal.
    const task = known && !known.stop.aborted ? known : this.#enqueue(id, new LiveTask(request));
    task.epoch = epoch;
    this.#confirmations.noteConnection(id, peer);
    this.#stopStaleTasks();
    return task;
  }

  async confirm(header: TaskHeader | undefined, peer: string): Promise<void> {
    const { id } = this.#admit(header);
    this.#stopStaleTasks();
    await this.#confirmations.confirm(id, peer);
  }

  cancel(header: TaskHeader | undefined): void {
    const reason = new KkError({ code: "cancelled", message: "the run was cancelled", remedy: "Apply again." });
    this.#live.get(this.#admit(header).id)?.cancel(reason);
  }

  async report(id: string): Promise<TaskReport> {
    const { journal } = this.#store;
    // A task that awaits its confirmation may yet be undone.
    return this.#live.has(id) || journal.ledger.unconfirmed?.task === id
      ? { fate: TaskFate.LIVE }
      : reportOf(journal, id);
  }

  endRun(header: TaskHeader | undefined): Promise<void> {
    const { run } = this.#admit(header);
    // A later run may be under way by now, and need its own copies.
    return this.#inTurn(async () => (this.#store.journal.lastRun === run ? purgeSpentSecrets(this.#store) : undefined));
  }

  /** Stops the engine once the step in hand has finished. Its task resumes when it is sent to the next process. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#confirmations.close();
    for (const task of this.#live.values()) task.stopAtNextStep(shuttingDown());
    const timer = setTimeout(() => this.#running?.kill(), SHUTDOWN_GRACE_MS);
    await Promise.race([this.#queue(() => {}), sleep(SHUTDOWN_GRACE_MS + KILL_GRACE_MS, undefined, { ref: false })]);
    clearTimeout(timer);
  }

  #admit(header: TaskHeader | undefined): TaskHeader {
    if (this.#closed) throw shuttingDown();
    if (!header?.id) throw new KkError({ code: "usage", message: "the task has no id", remedy: "Set `header.id`." });
    const { journal } = this.#store;
    if (header.epoch < journal.ledger.epoch) throw staleEpoch(header.epoch, journal.ledger.epoch);
    if (header.epoch > journal.ledger.epoch) {
      journal.add("", { type: "epoch", epoch: String(header.epoch) });
      // On an idle agent, the record is written with the task's first sync.
      if (this.#live.size > 0) journal.sync(true).catch((caught: unknown) => this.#warn("store the epoch", caught));
    }
    return header;
  }

  #stopStaleTasks(): void {
    const { epoch } = this.#store.journal.ledger;
    for (const task of this.#live.values()) {
      if (task.epoch < epoch) task.stopAtNextStep(staleEpoch(task.epoch, epoch));
    }
  }

  #enqueue(id: string, task: LiveTask): LiveTask {
    const { request } = task;
    this.#live.set(id, task);
    void this.#inTurn(async () => {
      this.#running = task;
      await publishLiveRun(this.#store.host, this.liveRun);
      const outcome = await this.#execute(id, task).then(
        (result) => ({ result }),
        (error: unknown) => ({ error }),
      );
      const { journal } = this.#store;
      await journal.sync(true).catch((caught: unknown) => this.#warn("write the journal", caught));
      if (request.membership?.plan === "" && "result" in outcome && !outcome.result.failure) {
        await purgePlanHistory(this.#store, id).catch((caught: unknown) => this.#warn("forget the plan", caught));
      }
      this.#running = undefined;
      if (this.#live.get(id) === task) this.#live.delete(id);
      this.#confirmations.startWaiting();
      task.finish(outcome);
      await publishLiveRun(this.#store.host, "");
      await journal.compact().catch((caught: unknown) => this.#warn("compact the journal", caught));
    });
    return task;
  }

  async #execute(id: string, task: LiveTask): Promise<TaskResult> {
    const { journal } = this.#store;
    task.stop.throwIfAborted();
    const earlier = await journal.recordsOf(id);
    const end = earlier.findLast((record) => record.type === "end");
    const result = end
      ? fromJson(TaskResultSchema, end.result, { ignoreUnknownFields: true })
      : await this.#run(id, task, earlier);
    const { unconfirmed, spentSecrets } = journal.ledger;
    return create(TaskResultSchema, {
      ...result,
      needsConfirmation: unconfirmed?.task === id,
      needsEndRun: spentSecrets,
    });
  }

  async #run(id: string, task: LiveTask, earlier: readonly JournalRecord[]): Promise<TaskResult> {
    const { header, sentUnixMs } = task.request;
    // The task's run may have given it up and ended, as when the agent was paused or the link was down.
    if (sentUnixMs > 0n && Math.abs(Date.now() - Number(sentUnixMs)) > START_WITHIN_MS) throw tooLate();
    this.#confirmations.taskStarts(id);
    if (header?.run && header.run !== this.#store.journal.lastRun && this.#store.journal.ledger.spentSecrets) {
      await purgeSpentSecrets(this.#store, toJsonString(RunTaskRequestSchema, task.request)).catch((caught: unknown) =>
        this.#warn("delete old secrets", caught),
      );
    }
    await this.#store.journal.reserve().catch(() => {}); // on a full disk, the task's own writes say so
    const result = await runTask(new TaskScope(this.#store, task.request, task), earlier);
    const { failure, changes } = result;
    const known = this.#store.journal.ledger.membership as { readonly node?: string } | undefined;
    const fields = { run: task.request.header?.run, node: task.request.membership?.node || known?.node, task: id };
    for (const { step, summary } of changes) this.#log.info({ ...fields, step }, summary);
    if (failure) this.#log.warn({ ...fields, step: failure.step, code: failure.code }, failure.message);
    else this.#log[changes.length > 0 ? "info" : "debug"](fields, "task done");
    return result;
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    return this.#queue(async () => {
      this.#turns += 1;
      try {
        await work();
      } finally {
        this.#turns += 1;
      }
    });
  }

  #warn(what: string, caught: unknown): void {
    this.#log.warn(`could not ${what}: ${messageOf(caught)}`);
  }
}

function staleEpoch(epoch: bigint, highest: bigint): KkError {
  return new KkError({
    code: "stale-epoch",
    message: `the task has epoch ${epoch}, and the node has since accepted ${highest}`,
    remedy: "Another coordinator or a rollback has taken over. See `kkctl runs list`.",
  });
}

function tooLate(): KkError {
  const message = `the task could not start within ${START_WITHIN_MS / 1000} s of being sent, by the node's clock`;
  return new KkError({ code: "task-late", message, remedy: "Check the node's load and its link, then apply again." });
}

function shuttingDown(): KkError {
  return new KkError({ code: "unreachable", message: "the node's agent is shutting down", remedy: "Try again." });
}

/** The answer to GetTask. */
export type TaskReport = MessageInitShape<typeof GetTaskResponseSchema>;

/** Reads from the journal what became of a task that is neither queued nor running. */
async function reportOf(journal: Journal, id: string): Promise<TaskReport> {
  const records = await journal.recordsOf(id);
  if (records.length === 0) return { fate: journal.wasPruned(id) ? TaskFate.FORGOTTEN : TaskFate.NEVER_STARTED };
  const options = { ignoreUnknownFields: true };
  const intents = records.flatMap((record) =>
    record.type === "intent" && record.change
      ? [[record.index, fromJson(ChangeSchema, record.change, options)] as const]
      : [],
  );
  const end = records.findLast((record) => record.type === "end");
  return {
    fate: end ? TaskFate.ENDED : TaskFate.CUT_OFF,
    failure: end && fromJson(TaskResultSchema, end.result, options).failure,
    changes: [...new Map(intents).values()],
    reverted: records.some(({ type }) => type === "reverted"),
  };
}

/** Tells a take-over, which comes by SSH and cannot call the agent, which run is being worked on. */
async function publishLiveRun(host: Host, run: string): Promise<void> {
  if (host.confined) return;
  try {
    if (await host.stat(RUNTIME_FOLDER)) await host.write(`${RUNTIME_FOLDER}/live-run`, run, { mode: 0o644 });
  } catch {
    // A full /run must not stop the task.
  }
}
