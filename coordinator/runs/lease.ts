import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import { type Lease, type PastRun, PastRunSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Store } from "../store/store.ts";

/**
 * How many runs each plan keeps. Repairs are counted apart, so that they never push people's runs out of the history.
 */
export const RUNS_KEPT = { requested: 100, automatic: 20 } as const;

/** The right to lead one run of a plan. Every change of it is a compare-and-set. */
export class HeldLease {
  readonly plan: string;
  readonly run: string;
  readonly #store: Store;
  readonly #holder: string;
  #epoch: bigint;

  private constructor(store: Store, { plan, run, holder, epoch }: Lease) {
    this.#store = store;
    this.plan = plan;
    this.run = run;
    this.#holder = holder;
    this.#epoch = epoch;
  }

  /**
   * Takes the lease for a run. If another run has it, or the request is a repeat, it gives the stored lease instead.
   */
  static async acquire(
    store: Store,
    holder: string,
    plan: string,
    run: Omit<PastRun, "$typeName">,
  ): Promise<HeldLease | Lease> {
    const lease = await store.leases.update(plan, (found) =>
      found.run || runOfRequest(found, run.requestId) ? undefined : begun({ ...found, plan, holder }, run),
    );
    return lease.run === run.id ? new HeldLease(store, lease) : lease;
  }

  /** Takes the lease from its holder. It gives undefined if the lease has changed since it was read at `sequence`. */
  static async takeOver(store: Store, holder: string, plan: string, sequence: number): Promise<HeldLease | undefined> {
    let wanted: Lease | undefined;
    const lease = await store.leases.update(plan, (found, now) => {
      if (now !== sequence) return undefined;
      wanted = { ...found, holder, epoch: found.epoch + 1n };
      return wanted;
    });
    return lease.holder === holder && lease.run === wanted?.run ? new HeldLease(store, lease) : undefined;
  }

  get epoch(): bigint {
    return this.#epoch;
  }

  async renew(): Promise<void> {
    await this.#change((lease) => lease);
  }

  async raiseAbove(seen: bigint): Promise<void> {
    const epoch = (seen > this.#epoch ? seen : this.#epoch) + 1n;
    await this.#change((lease) => ({ ...lease, epoch }));
    this.#epoch = epoch;
  }

  /** Passes the plan straight to another run, so that nothing gets in between and a crash cannot lose that run. */
  async handOver(id: string): Promise<HeldLease> {
    const lease = await this.#store.leases.update(this.plan, (found) =>
      this.#holds(found) ? begun(found, { id, automatic: false, requestId: "" }) : undefined,
    );
    if (lease.run !== id || lease.holder !== this.#holder) throw this.#lost();
    return new HeldLease(this.#store, lease);
  }

  /** Frees the plan, and deletes the runs that its history no longer keeps. */
  async unlock(): Promise<void> {
    let dropped: PastRun[] = [];
    await this.#store.leases.update(this.plan, (lease) => {
      if (!this.#holds(lease)) return undefined;
      dropped = [
        ...lease.history.filter(({ automatic }) => !automatic).slice(0, -RUNS_KEPT.requested),
        ...lease.history.filter(({ automatic }) => automatic).slice(0, -RUNS_KEPT.automatic),
      ];
      return { ...lease, run: "", holder: "", history: lease.history.filter((run) => !dropped.includes(run)) };
    });
    for (const { id } of dropped) await this.#store.runs.remove(id);
  }

  async #change(change: (lease: Lease) => Lease): Promise<void> {
    await this.#store.leases.update(this.plan, (lease) => {
      if (this.#holds(lease)) return change(lease);
      throw this.#lost();
    });
  }

  #holds({ run, holder }: Lease): boolean {
    return run === this.run && holder === this.#holder;
  }

  #lost(): KkError {
    const message = `another replica has taken over run ${this.run}`;
    return new KkError({ code: "stale-epoch", message, remedy: "Nothing needs doing: the run carries on there." });
  }
}

export function highest(epochs: readonly bigint[]): bigint {
  let most = 0n;
  for (const epoch of epochs) if (epoch > most) most = epoch;
  return most;
}

/** The id of the run that a request started, if the history still has it. */
export function runOfRequest({ history }: Lease, requestId: string): string | undefined {
  return requestId === "" ? undefined : history.find((past) => past.requestId === requestId)?.id;
}

function begun(lease: Lease, run: Omit<PastRun, "$typeName">): Lease {
  return { ...lease, run: run.id, epoch: lease.epoch + 1n, history: [...lease.history, create(PastRunSchema, run)] };
}
