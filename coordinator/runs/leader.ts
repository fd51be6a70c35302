import { setMaxListeners } from "node:events";
import { create } from "@bufbuild/protobuf";
import { groupProblems, messageOf, problem, toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type Run, RunSchema, RunState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type RunWork, TaskHeartbeatSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Order } from "../operations/index.ts";
import { runEntry } from "../store/run-store.ts";
import { RecordLost } from "../store/seal.ts";
import { type HeldLease, highest } from "./lease.ts";
import { cancellation, finalRun, nextState } from "./outcome.ts";
import { planRecordAt } from "./plan-record.ts";
import { type PreparedRun, prepareRun } from "./prepare.ts";
import type { RunFeed } from "./run-feed.ts";
import { CANCEL_GRACE_MS, type RunProgress } from "./run-progress.ts";
import type { Services } from "./services.ts";
import { HEARTBEAT_MS } from "./worker.ts";

/**
 * A task that no replica has sent a heartbeat for in this long is queued again. A replica is silent while it takes up
 * a large wave, and sending those tasks to the others as well would only slow them all.
 */
const LOST_AFTER = { ms: 4 * HEARTBEAT_MS, msPerRunningTask: 2 };
const END_RUN_TIMEOUT_MS = 15_000;

/** Takes one run from wherever its journal stands to its end. It keeps nothing that the next leader would need. */
export class Leader {
  readonly #services: Services;
  readonly #lease: HeldLease;
  readonly #feed: RunFeed;
  readonly #progress: RunProgress;
  readonly #signal: AbortSignal;
  readonly #order: Order | undefined;
  /** When each running task was last queued or heard of. */
  readonly #lastHeartbeat = new Map<string, number>();
  #tookOver = false;
  #cancelSeen: number | undefined;
  #savedBelow = 0;
  #saving: Promise<unknown> = Promise.resolve();

  constructor(services: Services, lease: HeldLease, feed: RunFeed, signal: AbortSignal, order?: Order) {
    this.#order = order;
    this.#services = services;
    this.#lease = lease;
    this.#feed = feed;
    this.#progress = feed.progress;
    this.#signal = signal;
  }

  async lead(): Promise<Run> {
    try {
      await this.#feed.reach();
      if (this.#progress.run.state === RunState.UNSPECIFIED) {
        throw new RecordLost(`the journal of run ${this.#lease.run} is missing from JetStream`, "Start it again.");
      }
    } catch (caught) {
      if (caught instanceof RecordLost) return this.#abandon(caught);
      throw caught;
    }
    this.#tookOver = this.#progress.epoch > 0n;
    if (this.#progress.epoch >= this.#lease.epoch) await this.#lease.raiseAbove(this.#progress.epoch);
    if (!this.#progress.ended) await this.#change(this.#progress.run);
    if (this.#progress.run.state === RunState.CHECKING) await this.#check();
    const { work, ended } = this.#progress;
    if (work && !ended) await this.#execute(work);
    await this.#passOnCancel();
    return this.#progress.run;
  }

  /** Fails a run whose journal JetStream has lost. Otherwise the run would hold the plan for ever. */
  async #abandon({ problems }: RecordLost): Promise<Run> {
    const { runs } = this.#services.store;
    const { run: id, plan, epoch } = this.#lease;
    const known = (await runs.findSummary(id)) ?? create(RunSchema, { id, plan });
    const run = { ...known, state: RunState.FAILED, problems: [...problems], endedUnixMs: BigInt(Date.now()) };
    await runs.putSummary(run);
    await runs.append(id, [runEntry({ case: "change", value: { run } }, epoch)]);
    return run;
  }

  async #check(): Promise<void> {
    const { run } = this.#progress;
    let checked: PreparedRun;
    try {
      checked = await this.#checkUnlessCancelled();
    } catch (caught) {
      this.#signal.throwIfAborted();
      const error = toKkError(caught);
      if (error.code === "store-failed") throw error;
      if (error.code === "internal") this.#services.logger.error({ err: caught, run: run.id }, "the checks broke off");
      const by = this.#progress.cancelledBy;
      const problems = by === undefined ? groupProblems(error.problems) : [cancellation(by, false)];
      const state = by === undefined ? RunState.FAILED : RunState.CANCELLED;
      if (this.#tookOver) await this.#freeUnlistedNodes();
      return this.#end({ ...run, state, problems, endedUnixMs: BigInt(Date.now()) });
    }
    const { work, warnings, epoch, operation, backTo = 0 } = checked;
    if (epoch >= this.#lease.epoch) await this.#lease.raiseAbove(epoch);
    const name = await this.#services.store.runs.putWork(run.id, work);
    this.#feed.remember(name, work);
    const revision = work.revision?.number ?? work.repairsTo;
    await this.#change(
      { ...run, state: RunState.RUNNING, operation, revision, backTo, problems: groupProblems(warnings) },
      name,
    );
  }

  /** Frees the nodes that an earlier leader claimed for a revision that it did not live to store. */
  async #freeUnlistedNodes(): Promise<void> {
    const { plans, nodes } = this.#services.store;
    const record = await plans.get(this.#lease.plan);
    await this.#lease.renew();
    await nodes.freeAllBut(record.name, new Set(record.nodes.map(({ name }) => name)));
  }

  async #checkUnlessCancelled(): Promise<PreparedRun> {
    const over = new AbortController();
    const watch = async (): Promise<void> => {
      while (this.#progress.cancelledBy === undefined) await this.#feed.beyond(this.#feed.sequence, over.signal);
      over.abort();
    };
    watch().catch(() => {});
    const note = (value: string): void => void this.#feed.record(runEntry({ case: "note", value })).catch(() => {});
    const signal = AbortSignal.any([this.#signal, over.signal]);
    setMaxListeners(0, signal);
    return prepareRun(this.#services, this.#progress.run, this.#order, { signal, note }).finally(() => over.abort());
  }

  async #execute(work: RunWork): Promise<void> {
    const { store, blobs } = this.#services;
    const progress = this.#progress;
    const unsubscribe = store.signals.on(`tasks.${progress.run.id}`, TaskHeartbeatSchema, ({ tasks }) => {
      for (const id of tasks) this.#lastHeartbeat.set(id, performance.now());
    });
    const timer = setInterval(() => this.#tick(work), HEARTBEAT_MS);
    try {
      blobs.announce(work.graph?.tasks.flatMap((task) => task.blobs.map(({ digest }) => digest)) ?? []);
      if (!progress.schedule.finished) await this.#savePlan(work, progress.run.state);
      for (const id of progress.schedule.running) this.#enqueue(id);
      while (!progress.ended) await this.#step(work);
    } finally {
      clearInterval(timer);
      unsubscribe();
    }
  }

  async #step(work: RunWork): Promise<void> {
    const progress = this.#progress;
    this.#signal.throwIfAborted();
    const seen = highest([progress.epoch, progress.agentEpoch]);
    if (seen > this.#lease.epoch) {
      await this.#lease.raiseAbove(seen); // throws if it is another leader's
      await this.#change(progress.run);
      for (const id of progress.schedule.running) this.#enqueue(id);
      return;
    }
    const ready = progress.ready();
    if (ready.length > 0) {
      const { epoch } = this.#lease;
      await Promise.all(ready.map(({ id }) => this.#feed.record(runEntry({ case: "dispatched", value: id }, epoch))));
      for (const { id } of ready) this.#enqueue(id);
    } else if (progress.schedule.running.size > 0) {
      await this.#feed.beyond(this.#feed.sequence, this.#signal);
    } else {
      await this.#conclude(work, nextState(progress));
    }
  }

  /** A cancel that came while the run was ending well is meant for the apply that follows it. */
  async #passOnCancel(): Promise<void> {
    const { run, cancelledBy } = this.#progress;
    if (run.state !== RunState.SUCCEEDED || !run.followedBy || cancelledBy === undefined) return;
    await this.#services.store.runs.append(run.followedBy, [runEntry({ case: "cancel", value: cancelledBy })]);
  }

  async #conclude(work: RunWork, state: RunState): Promise<void> {
    if (state === RunState.ROLLING_BACK) {
      this.#cancelSeen = undefined;
      await this.#lease.raiseAbove(0n);
      await this.#change({ ...this.#progress.run, state });
      await this.#savePlan(work, state);
      return;
    }
    const { store } = this.#services;
    this.#savedBelow = Number.POSITIVE_INFINITY; // no tick may write after this
    await this.#lease.renew(); // a leader that was frozen must find out that it is deposed before it lets nodes go
    const kept = await this.#savePlan(work, state);
    if (kept.size < new Set([...(work.before?.nodes ?? []), ...work.nodes].map(({ name }) => name)).size) {
      await store.nodes.freeAllBut(this.#lease.plan, kept);
    }
    const warnings = await deleteRunSecrets(this.#services, this.#progress, this.#lease.epoch, this.#signal);
    const run = finalRun(this.#progress, state, BigInt(Date.now()));
    run.problems.push(...groupProblems(warnings));
    const [operation, followUp] =
      state === RunState.SUCCEEDED
        ? ["apply", work.afterSuccess]
        : ["logins", this.#progress.backward && work.afterRollback];
    if (followUp) {
      const { plan, operator, endedUnixMs: startedUnixMs } = run;
      run.followedBy = `${run.id}-${operation}`;
      const next = { id: run.followedBy, plan, operator, startedUnixMs, operation, state: RunState.CHECKING };
      await store.runs.create(create(RunSchema, next), followUp);
    } else if (this.#tookOver && work.afterSuccess) {
      // An earlier leader may have stored the apply, with the plan's secrets, before the run was cancelled.
      await store.runs.remove(`${run.id}-apply`);
    }
    await this.#end(run);
  }

  #tick(work: RunWork): void {
    const { schedule, passedBelow, run } = this.#progress;
    const overdue = performance.now() - LOST_AFTER.ms - LOST_AFTER.msPerRunningTask * schedule.running.size;
    for (const id of schedule.running)
      if ((this.#lastHeartbeat.get(id) ?? Number.POSITIVE_INFINITY) < overdue) this.#enqueue(id, true);
    this.#cutOffIfDue();
    // Nothing acts on desired revisions while a run holds the plan, so no wave waits for this write.
    if (passedBelow > this.#savedBelow) {
      this.#savedBelow = passedBelow;
      this.#savePlan(work, run.state).catch(() => {});
    }
  }

  #cutOffIfDue(): void {
    const { cancelledBy, cutOff, schedule } = this.#progress;
    if (cancelledBy === undefined || cutOff.aborted || schedule.running.size === 0) return;
    this.#cancelSeen ??= performance.now();
    if (performance.now() - this.#cancelSeen < CANCEL_GRACE_MS) return;
    this.#feed.record(runEntry({ case: "cutOff", value: true }, this.#lease.epoch)).catch(() => {});
  }

  #enqueue(task: string, lost = false): void {
    this.#lastHeartbeat.set(task, performance.now());
    const { run, epoch } = this.#lease;
    this.#services.store.signals.enqueue({ run, task, epoch, sequence: BigInt(this.#feed.sequence) }, lost);
  }

  /** Writes the plan's record for this point of the run, and gives the names of the nodes in it. */
  async #savePlan(work: RunWork, state: RunState): Promise<Set<string>> {
    const record = { ...planRecordAt(this.#progress, work, state), epoch: this.#lease.epoch };
    const saved = this.#saving.then(() => this.#services.store.plans.write(record));
    this.#saving = saved.catch(() => {});
    await saved;
    return new Set(record.nodes.map(({ name }) => name));
  }

  async #change(run: Run, work = ""): Promise<void> {
    const moved = run.state !== this.#progress.run.state;
    await this.#feed.record(runEntry({ case: "change", value: { run, work } }, this.#lease.epoch));
    if (moved && this.#progress.run.state === run.state) await this.#services.store.runs.putSummary(run);
  }

  /** Ends the run. The summary goes first, so that whoever sees the run end finds it ended in every listing. */
  async #end(run: Run): Promise<void> {
    await this.#lease.renew();
    await this.#services.store.runs.putSummary(run);
    await this.#feed.record(runEntry({ case: "change", value: { run } }, this.#lease.epoch));
  }
}

/** Deletes the secrets that only this run needed, in JetStream and on the nodes. It warns of nodes that keep theirs. */
async function deleteRunSecrets(
  { store, pool }: Pick<Services, "store" | "pool">,
  { run, work, storedOutputs, holdingSecrets }: RunProgress,
  epoch: bigint,
  signal: AbortSignal,
): Promise<Problem[]> {
  await Promise.all([...storedOutputs].map((task) => store.runs.removeOutputs(run.id, task)));
  const header = { id: `${run.id}/end`, run: run.id, epoch };
  const tell = async (node: string): Promise<Problem[]> => {
    const endpoint = work?.agents[node];
    try {
      if (endpoint) await pool.client(endpoint).endRun({ header }, { signal, timeoutMs: END_RUN_TIMEOUT_MS });
      return [];
    } catch (caught) {
      signal.throwIfAborted();
      const message = `the node's journal still holds secrets that have left the plan: ${messageOf(caught)}`;
      const remedy = "Its agent deletes them when a later run gives it a task.";
      return [problem({ code: "unreachable", message, remedy, nodes: [node], warning: true })];
    }
  };
  return (await Promise.all([...holdingSecrets].map(tell))).flat();
}
