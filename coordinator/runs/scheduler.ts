import { randomUUID } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { EmptySchema } from "@bufbuild/protobuf/wkt";
import { KkError } from "../../shared/errors.ts";
import { type Run, RunSchema, RunState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { RunOrder } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { poll, repeat } from "../../shared/poll.ts";
import type { Order } from "../operations/index.ts";
import { isActive, newRunId } from "../store/run-store.ts";
import { Leader } from "./leader.ts";
import { HeldLease, runOfRequest } from "./lease.ts";
import type { Services } from "./services.ts";
import { Worker } from "./worker.ts";

const SWEEP_MS = 1_000;
const RENEW_MS = 2_000;
/**
 * A lease that stands unchanged for this long is taken over. The waiting replica times it, so clocks need not agree.
 */
const LEASE_MS = 10_000;
/** How long a new run waits for one that has ended to let go of the plan. */
const LEASE_FREED = { timeoutMs: 20_000, intervalMs: 50 };

/** Starts runs, leads those whose lease this replica gets, and takes over those whose leader is gone. */
export class Scheduler {
  /** When this replica last stopped leading a run, by `performance.now()`. */
  lastLed = 0;
  readonly #services: Services;
  readonly #replica = randomUUID();
  readonly #stopped = new AbortController();
  readonly #worker: Worker;
  readonly #stopAnswering: () => void;
  /** Ids of the runs that this replica leads or is about to. */
  readonly #leading = new Set<string>();
  /** For each plan that has a run which this replica does not lead: since when its lease has stood unchanged. */
  readonly #watched = new Map<string, { readonly sequence: number; readonly since: number }>();

  constructor(services: Services) {
    this.#services = services;
    this.#worker = new Worker(services);
    this.#stopAnswering = services.store.signals.on(`replica.${this.#replica}`, EmptySchema, (_, reply) => reply({}));
    repeat(SWEEP_MS, this.#stopped.signal, services.logger, "look for runs without a leader", () => this.#sweep());
  }

  get busy(): boolean {
    return this.#leading.size > 0 || this.#watched.size > 0;
  }

  /** Starts a run, and resolves once it is stored and holds its plan. A repeated request gives its earlier run. */
  async start(about: Pick<Run, "plan" | "operation" | "operator">, order: RunOrder, parsed?: Order): Promise<Run> {
    const { store } = this.#services;
    const requestId = order.kind.case === "request" ? order.kind.value.requestId : "";
    const repeated = await this.#waitForPlan(about.plan, requestId);
    if (repeated) return store.runs.summary(repeated);
    const run = create(RunSchema, {
      ...about,
      id: newRunId(),
      state: RunState.CHECKING,
      startedUnixMs: BigInt(Date.now()),
    });
    this.#leading.add(run.id);
    try {
      await store.runs.create(run, order);
      const past = { id: run.id, automatic: order.kind.case === "repair", requestId };
      const lease = await HeldLease.acquire(store, this.#replica, run.plan, past);
      if (!(lease instanceof HeldLease)) {
        await store.runs.remove(run.id);
        const repeatedRun = runOfRequest(lease, requestId);
        if (!repeatedRun) throw planIsHeld(await store.runs.summary(lease.run));
        this.#leading.delete(run.id);
        return await store.runs.summary(repeatedRun);
      }
      void this.#lead(lease, parsed);
      return run;
    } catch (caught) {
      this.#leading.delete(run.id);
      throw caught;
    }
  }

  close(): void {
    this.#stopped.abort();
    this.#stopAnswering();
    this.#worker.close();
  }

  /** Waits until the plan is free, or gives the id of the run that this request has started already. */
  async #waitForPlan(plan: string, requestId: string): Promise<string | undefined> {
    const { leases, runs } = this.#services.store;
    for await (const { isLast } of poll(LEASE_FREED)) {
      const lease = await leases.get(plan);
      const repeated = runOfRequest(lease, requestId);
      if (repeated || lease.run === "") return repeated;
      const run = (await runs.findSummary(lease.run)) ?? create(RunSchema, { id: lease.run, plan });
      if (isActive(run) || isLast) throw planIsHeld(run);
    }
    return undefined;
  }

  async #lead(lease: HeldLease, order?: Order): Promise<void> {
    const { feeds, logger } = this.#services;
    const over = new AbortController();
    const stop = (): void => over.abort();
    const about = { plan: lease.plan, run: lease.run };
    this.#leading.add(lease.run);
    this.#stopped.signal.addEventListener("abort", stop);
    const renewing = setInterval(() => lease.renew().catch(stop), RENEW_MS);
    try {
      logger.info({ ...about, epoch: Number(lease.epoch) }, "leading a run");
      const run = await feeds.use(lease.run, (feed) =>
        new Leader(this.#services, lease, feed, over.signal, order).lead(),
      );
      if (isActive(run)) return;
      logger.info({ ...about, state: RunState[run.state] }, "a run ended");
      this.#services.activity.runEnded(run);
      if (!run.followedBy) return await lease.unlock();
      this.#leading.add(run.followedBy);
      const next = await lease.handOver(run.followedBy).finally(() => this.#leading.delete(run.followedBy));
      void this.#lead(next);
    } catch (caught) {
      if (!this.#stopped.signal.aborted) logger.warn({ ...about, err: caught }, "stopped leading a run");
    } finally {
      clearInterval(renewing);
      this.#stopped.signal.removeEventListener("abort", stop);
      this.#leading.delete(lease.run);
      this.lastLed = performance.now();
    }
  }

  async #sweep(): Promise<void> {
    const { store } = this.#services;
    const looks = (await store.leases.keys()).map(async (plan) => {
      const { value, sequence } = await store.leases.read(plan);
      if (value.run === "" || this.#leading.has(value.run)) return void this.#watched.delete(plan);
      const watched = this.#watched.get(plan);
      const since = watched?.sequence === sequence ? watched.since : performance.now();
      this.#watched.set(plan, { sequence, since });
      if (performance.now() - since < LEASE_MS && !(await this.#hasLeft(value.holder))) return;
      const lease = await HeldLease.takeOver(store, this.#replica, plan, sequence);
      if (lease && !this.#stopped.signal.aborted) void this.#lead(lease);
    });
    await Promise.all(looks);
  }

  /**
   * Whether a lease's holder has gone, which NATS knows at once. A wrong yes is safe: the new epoch fences the holder.
   */
  async #hasLeft(holder: string): Promise<boolean> {
    if (holder === this.#replica) return true;
    return (await this.#services.store.signals.ask(`replica.${holder}`, EmptySchema, {}, SWEEP_MS)) === "nobody";
  }
}

function planIsHeld({ id, plan, operation, operator, startedUnixMs }: Run): KkError {
  const since = new Date(Number(startedUnixMs)).toISOString().replace(/\.\d+/, "");
  return new KkError({
    code: "run-in-progress",
    message: `plan ${plan} is held by run ${id} (${operation}), which ${operator} started at ${since}`,
    remedy: `Follow it with \`kkctl runs watch ${id}\`, or stop it with \`kkctl runs cancel ${id}\`.`,
  });
}
