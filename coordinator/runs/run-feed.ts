import { UInt64ValueSchema } from "@bufbuild/protobuf/wkt";
import { KkError } from "../../shared/errors.ts";
import type { RunEntry, RunWork } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { Batcher } from "../store/batcher.ts";
import type { Store } from "../store/store.ts";
import { RunProgress } from "./run-progress.ts";

interface SharedFeed {
  readonly feed: RunFeed;
  users: number;
  timer?: NodeJS.Timeout;
}

/** Writers announce what they append, so this poll only makes up for an announcement that was lost. */
const RECHECK_MS = 1_000;
/** An unused feed stays open for this long, so that a replica that only takes tasks keeps it between waves. */
const LINGER_MS = 15_000;
const REMARKS_MS = 200;

/** Follows one run's journal, and appends to it. Once a read has failed, every call fails. */
export class RunFeed {
  readonly progress = new RunProgress();
  readonly #id: string;
  readonly #store: Store;
  readonly #writer: Batcher<RunEntry, void>;
  readonly #reader: Batcher<number, void>;
  readonly #waiting = new Set<() => void>();
  readonly #works = new Map<string, RunWork>();
  readonly #remarks: RunEntry[] = [];
  readonly #stop: () => void;
  #sequence = 0;
  #failure: unknown;

  constructor(store: Store, id: string) {
    this.#id = id;
    this.#store = store;
    this.#writer = new Batcher((entries) => this.#write(entries));
    this.#reader = new Batcher((wanted) => this.#read(wanted.reduce((a, b) => Math.max(a, b))));
    const follow = (sequence?: number): void => void this.reach(sequence).catch(() => {});
    const unsubscribe = store.signals.on(`journal.${id}`, UInt64ValueSchema, ({ value }) => follow(Number(value)));
    const timer = setInterval(follow, RECHECK_MS);
    this.#stop = (): void => {
      unsubscribe();
      clearInterval(timer);
    };
  }

  get sequence(): number {
    return this.#sequence;
  }

  get broken(): boolean {
    return this.#failure !== undefined;
  }

  /** Appends an entry, and resolves when it is stored and `progress` shows it. */
  record(entry: RunEntry): Promise<void> {
    this.#writeRemarks();
    return this.#writer.add(entry);
  }

  /** Appends an entry that only people read. Such entries are batched, as each write is synced, and may be lost. */
  remark(entry: RunEntry): void {
    if (this.#remarks.push(entry) === 1) setTimeout(() => this.#writeRemarks(), REMARKS_MS).unref();
  }

  /** Caches the work that this replica has just stored, to save reading it back. */
  remember(name: string, work: RunWork): void {
    this.#works.set(name, work);
  }

  /** Reads up to that sequence, or to the journal's end. */
  async reach(sequence: number = Number.POSITIVE_INFINITY): Promise<void> {
    if (this.broken) throw this.#failure;
    if (sequence > this.#sequence && !this.progress.ended) await this.#reader.add(sequence);
  }

  /** Resolves once the journal has been read beyond `sequence`. */
  async beyond(sequence: number, signal: AbortSignal): Promise<void> {
    while (this.#sequence <= sequence && !this.broken && !signal.aborted) {
      await new Promise<void>((resolve) => {
        const wake = (): void => {
          this.#waiting.delete(wake);
          signal.removeEventListener("abort", wake);
          resolve();
        };
        this.#waiting.add(wake);
        signal.addEventListener("abort", wake);
      });
    }
    signal.throwIfAborted();
    if (this.broken) throw this.#failure;
  }

  close(): void {
    this.#fail(new KkError({ code: "unreachable", message: "the coordinator is stopping", remedy: "Try again." }));
  }

  #writeRemarks(): void {
    for (const entry of this.#remarks.splice(0)) this.#writer.add(entry).catch(() => {});
  }

  async #write(entries: RunEntry[]): Promise<void> {
    const known = this.#sequence;
    const sequence = await this.#store.runs.append(this.#id, entries);
    this.#store.signals.send(`journal.${this.#id}`, UInt64ValueSchema, { value: BigInt(sequence) });
    if (sequence <= known) {
      const message = `JetStream lost entries of run ${this.#id} that it had acknowledged`;
      this.#fail(new KkError({ code: "store-failed", message, remedy: "Watch the run again: it carries on." }));
    }
    await this.reach(sequence);
  }

  async #read(wanted: number): Promise<void> {
    if (wanted <= this.#sequence) return;
    try {
      for await (const { sequence, entries } of this.#store.runs.read(this.#id, this.#sequence)) {
        for (const entry of entries) {
          const name = entry.kind.case === "change" ? entry.kind.value.work : "";
          this.progress.apply(entry, name ? (this.#works.get(name) ?? (await this.#store.runs.work(name))) : undefined);
        }
        this.#sequence = sequence;
        if (sequence >= wanted) break;
      }
    } catch (caught) {
      this.#fail(caught);
      throw caught;
    }
    for (const wake of this.#waiting) wake();
  }

  #fail(reason: unknown): void {
    this.#failure ??= reason;
    this.#stop();
    for (const wake of this.#waiting) wake();
  }
}

/** Keeps one feed for each run, shared by its leader, its tasks and its watchers on this replica. */
export class RunFeeds {
  readonly #store: Store;
  readonly #open = new Map<string, SharedFeed>();

  constructor(store: Store) {
    this.#store = store;
  }

  open(id: string): { readonly feed: RunFeed; close(): void } {
    const found = this.#open.get(id);
    const shared = found && !found.feed.broken ? found : { feed: new RunFeed(this.#store, id), users: 0 };
    this.#open.set(id, shared);
    clearTimeout(shared.timer);
    shared.users += 1;
    const drop = (): void => {
      shared.feed.close();
      if (this.#open.get(id) === shared) this.#open.delete(id);
    };
    const close = (): void => {
      shared.users -= 1;
      if (shared.users === 0) shared.timer = setTimeout(drop, LINGER_MS).unref();
    };
    return { feed: shared.feed, close };
  }

  async use<Result>(id: string, work: (feed: RunFeed) => Promise<Result>): Promise<Result> {
    const { feed, close } = this.open(id);
    return work(feed).finally(close);
  }

  close(): void {
    for (const { feed } of this.#open.values()) feed.close();
  }
}
