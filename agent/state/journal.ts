import type { JsonObject } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { STATE_FOLDER } from "../../shared/agent-paths.ts";
import { toKkError } from "../../shared/errors.ts";
import type { Host, ReadHost } from "../host/host.ts";
import { Ledger, type StoredLedger } from "./ledger.ts";
import { damaged, type JournalRecord, parseStored, parseVersioned, STATE_FORMAT, type TaskEvent } from "./records.ts";

const LEDGER_PATH = `${STATE_FOLDER}/ledger.json`;
const RESERVE_PATH = `${STATE_FOLDER}/reserve`;
const RESERVE_BYTES = 256 * 1024;
const SEGMENT_TASKS = 100;
const SEGMENT_BYTES = 1024 * 1024;
const KEPT_SEGMENTS = 4;
const KEPT_PRUNED_IDS = 1000;
const JOURNAL_FOLDER = `${STATE_FOLDER}/journal`;
const SEGMENT_HEADER = `${JSON.stringify({ format: STATE_FORMAT })}\n`;

interface Segment {
  readonly number: number;
  /** The tasks that have records in it, in the order of their first. */
  readonly tasks: string[];
  /** The last run that began a task in it. */
  run: string;
}

interface Checkpoint extends StoredLedger {
  /** The segments that the ledger includes. Later ones are replayed onto it. */
  readonly segments: Segment[];
  readonly pruned: string[];
}

/** The write-ahead log of tasks, and the ledger that it adds up to. */
export class Journal {
  readonly ledger: Ledger;
  readonly #host: Host;
  #segments: Segment[];
  #pruned: string[];
  /** The segment that takes new records, if one is open. */
  #open?: { readonly segment: Segment; bytes: number };
  /** Segments up to this one are in the stored ledger. */
  #checkpointed: number;
  #unwritten: JournalRecord[] = [];
  readonly #inTurn = pLimit(1);

  private constructor(host: Host, checkpoint: Checkpoint | undefined) {
    this.#host = host;
    this.ledger = new Ledger(checkpoint);
    this.#segments = checkpoint?.segments ?? [];
    this.#pruned = checkpoint?.pruned ?? [];
    this.#checkpointed = this.#lastNumber();
  }

  /** Reads the journal and rebuilds the ledger. It writes nothing, so it works on a full disk. */
  static async open(host: Host): Promise<Journal> {
    const text = await host.readText(LEDGER_PATH);
    const journal = new Journal(host, text === undefined ? undefined : parseVersioned(LEDGER_PATH, text));
    for (const number of await segmentNumbers(host)) {
      if (number > journal.#checkpointed) await journal.#replay(number);
    }
    return journal;
  }

  /** Adds a record, which the ledger shows at once. It is durable only after `sync`, which must come before acting. */
  add(task: string, event: TaskEvent): void {
    const record = { task, ...event };
    this.ledger.apply(record);
    this.#unwritten.push(record);
  }

  /**
   * Writes the added records. On a full disk, an `urgent` sync spends the reserve. What is not written stays for later.
   */
  sync(urgent = false): Promise<void> {
    return this.#inTurn(async () => {
      try {
        await this.#write();
      } catch (caught) {
        if (!urgent || toKkError(caught).code !== "disk-full") throw caught;
        await this.#host.remove(RESERVE_PATH);
        await this.#write();
      }
    });
  }

  /** Reads a task's records, oldest first. There are none if it never came here or was pruned. */
  recordsOf(task: string): Promise<JournalRecord[]> {
    return this.#inTurn(async () => {
      const found: JournalRecord[][] = [];
      for (const { number, tasks } of this.#segments) {
        if (tasks.includes(task)) found.push((await readSegment(this.#host, number, task)).records);
      }
      return [...found.flat(), ...this.#unwritten.filter((record) => record.task === task)];
    });
  }

  /** Lists the ids of the tasks that have records, oldest first. */
  tasks(): string[] {
    return [...new Set([...this.#segments.flatMap(({ tasks }) => tasks), ...this.#unwritten.map(({ task }) => task)])];
  }

  /** The last run that began a task here. */
  get lastRun(): string {
    return this.#segments.findLast(({ run }) => run !== "")?.run ?? "";
  }

  wasPruned(task: string): boolean {
    return this.#pruned.includes(task);
  }

  /** Sets room aside, so that a failure on a full disk can still be recorded and reverted. */
  async reserve(): Promise<void> {
    if (this.#host.confined || (await this.#host.stat(RESERVE_PATH))) return;
    await this.#host.write(RESERVE_PATH, Buffer.alloc(RESERVE_BYTES, 1), { mode: 0o600 });
  }

  /** Once the open segment is full, stores the ledger and prunes old segments. Call it between tasks. */
  compact(): Promise<void> {
    return this.#inTurn(async () => {
      const open = this.#open;
      if (!open || (open.segment.tasks.length < SEGMENT_TASKS && open.bytes < SEGMENT_BYTES)) return;
      if (this.#unwritten.length > 0) return; // the stored ledger must not be ahead of the segments that it names

      // The newest run may yet be rolled back, however many tasks it has.
      const { run } = open.segment;
      const ofRun = run === "" ? Infinity : this.#segments.findIndex((segment) => segment.run === run);
      const firstKept = Math.max(0, Math.min(this.#segments.length - KEPT_SEGMENTS, ofRun));
      await this.#checkpoint(firstKept);
    });
  }

  /** Reads all records that are on the disk, oldest first. Call it between tasks. */
  async *records(): AsyncIterable<JournalRecord> {
    for (const { number } of this.#segments) yield* (await readSegment(this.#host, number)).records;
  }

  /**
   * Drops every copy of a step, a file or an output, so nothing so far can be reverted. What the newest tasks did, or
   * with `only` what that one did, can still be asked.
   */
  async keepOnlyResults(only?: string): Promise<void> {
    await this.sync();
    const kept = new Set(only === undefined ? this.tasks().slice(-SEGMENT_TASKS / 2) : [only]);
    const results: JournalRecord[] = [];
    for await (const record of this.records()) if (kept.has(record.task)) results.push(...resultIn(record));
    await this.#inTurn(async () => {
      await this.#write();
      this.#open = undefined;
      this.#unwritten.push({ task: "", type: "epoch", epoch: String(this.ledger.epoch) }, ...results);
      await this.#write();
      this.ledger.spentSecrets = false;
      await this.#checkpoint(this.#segments.length - 1);
    });
  }

  /** Stores the ledger, and removes the segments before `firstKept`. */
  async #checkpoint(firstKept: number): Promise<void> {
    const segments = this.#segments.slice(firstKept);
    const dropped = this.#segments.slice(0, firstKept).flatMap(({ tasks }) => tasks);
    const pruned = [...new Set([...this.#pruned, ...dropped])].slice(-KEPT_PRUNED_IDS);
    const checkpoint: Checkpoint = { ...this.ledger.toStored(), segments, pruned };
    this.#open = undefined; // a write that reports failure may have landed all the same
    await this.#host.write(LEDGER_PATH, JSON.stringify({ format: STATE_FORMAT, ...checkpoint }), { mode: 0o600 });
    this.#segments = segments;
    this.#pruned = pruned;
    this.#checkpointed = this.#lastNumber();
    for (const number of await segmentNumbers(this.#host)) {
      if (number < (segments[0]?.number ?? 0)) await this.#host.remove(segmentPath(number));
    }
  }

  async #replay(number: number): Promise<void> {
    const expected = this.#lastNumber() + 1;
    if (number !== expected) throw damaged(expected === 1 ? LEDGER_PATH : segmentPath(expected));
    const { records, bytes, torn } = await readSegment(this.#host, number);
    const segment: Segment = { number, tasks: [], run: "" };
    for (const record of records) this.ledger.apply(record);
    note(segment, records);
    this.#segments.push(segment);
    this.#open = torn ? undefined : { segment, bytes };
  }

  async #write(): Promise<void> {
    const records = [...this.#unwritten];
    if (records.length === 0) return;
    const line = encodeLine(records);
    if (this.#open) {
      await this.#host.append(segmentPath(this.#open.segment.number), line, { sync: true });
    } else {
      const segment: Segment = { number: this.#lastNumber() + 1, tasks: [], run: "" };
      await this.#host.makeFolder(JOURNAL_FOLDER, 0o700);
      await this.#host.write(segmentPath(segment.number), SEGMENT_HEADER + line, { mode: 0o600 });
      this.#segments.push(segment);
      this.#open = { segment, bytes: 0 };
    }
    this.#open.bytes += line.length;
    note(this.#open.segment, records);
    this.#unwritten = this.#unwritten.slice(records.length);
  }

  #lastNumber(): number {
    return this.#segments.at(-1)?.number ?? 0;
  }
}

function note(segment: Segment, records: readonly JournalRecord[]): void {
  for (const record of records) {
    if (!segment.tasks.includes(record.task)) segment.tasks.push(record.task);
    if (record.type === "begin" && record.run !== "") segment.run = record.run;
  }
}

function resultIn(record: JournalRecord): JournalRecord[] {
  if (record.type === "intent") return [{ ...record, undo: undefined }];
  if (record.type === "end") return [{ ...record, result: { ...(record.result as JsonObject), outputs: {} } }];
  return record.type === "begin" || record.type === "reverted" ? [record] : [];
}

/** The records of one file of the journal. */
export interface SegmentContent {
  readonly records: JournalRecord[];
  readonly bytes: number;
  /** A power cut left part of a last line. It was never synced, so nothing was done on its word. */
  readonly torn: boolean;
}

function segmentPath(number: number): string {
  return `${JOURNAL_FOLDER}/${String(number).padStart(8, "0")}.jsonl`;
}

/** Lists the numbers of the segments on the disk. */
export async function segmentNumbers(host: ReadHost): Promise<number[]> {
  const names = await host.list(JOURNAL_FOLDER);
  return names.filter((name) => /^\d+\.jsonl$/.test(name)).map((name) => Number.parseInt(name, 10));
}

/** A line holds all the records of one sync, so they count together or not at all. */
function encodeLine(records: readonly JournalRecord[]): string {
  return `${JSON.stringify(records)}\n`;
}

/** Reads a segment's records, or with `task`, only that task's. */
export async function readSegment(host: ReadHost, number: number, task?: string): Promise<SegmentContent> {
  const path = segmentPath(number);
  const text = await host.readText(path);
  if (text === undefined) throw damaged(path);
  const [header = "", ...lines] = text.split("\n");
  parseVersioned(path, header);
  let torn = lines.pop() !== "";
  // Blocks can reach the disk out of order, which leaves a line that has its end but zeros before it.
  if (!torn && lines.at(-1)?.includes("\0")) {
    lines.pop();
    torn = true;
  }
  const records = lines
    .filter((line) => task === undefined || line.includes(JSON.stringify(task)))
    .flatMap((line) => parseStored<JournalRecord[]>(path, line))
    .filter((record) => task === undefined || record.task === task);
  return { records, bytes: text.length, torn };
}
