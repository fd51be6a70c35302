import { type FileHandle, open } from "node:fs/promises";
import { posix } from "node:path";
import { pipeline } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { createGunzip } from "node:zlib";
import type { ReadHost } from "../host/host.ts";
import { MOST_LINE_CHARACTERS } from "../host/programs.ts";
import { bytesOf, createLineReader, type LogLine } from "./log-lines.ts";
import { textOf } from "./output.ts";

/** CRI's format: the time, the stream, P for part of a line or F for its end, and the text. */
const RECORD = /^(\d{4}-[\d-]+T[\d:]+)(?:\.(\d+))?(\S+) (stdout|stderr) ([PF])\S* (.*)$/s;
const CHUNK_BYTES = 64 * 1024;
/** The runtime makes the new file a moment before it stops writing to the old one. */
const ROTATION_MS = 100;

/** One file of a log, and how far it has been read. It is held open, so that a rename or a removal loses nothing. */
interface Segment {
  readonly file: FileHandle;
  readonly inode: bigint;
  readonly linesIn: (chunk: Buffer) => string[];
  /** Whether it has come to records that were not read already, from the same file under another name. */
  isFresh: boolean;
}

/**
 * Reads the log of one attempt of one container. The kubelet rotates it by renaming N.log to N.log.TIME, compresses
 * that at the next rotation, and removes it later.
 */
export class ContainerLog {
  readonly #host: ReadHost;
  readonly #path: string;
  readonly #source: string;
  /** The time of the last record that was read, in microseconds. */
  #reached: number;
  #live: Segment | undefined;
  #rotated = new Set<string>();
  /** For each stream, the beginning of a line whose end has yet to come. */
  readonly #begun = new Map<string, LogLine>();

  constructor(host: ReadHost, path: string, source: string, sinceMs: number) {
    this.#host = host;
    this.#path = path;
    this.#source = source;
    this.#reached = sinceMs * 1000 - 1;
  }

  /** Gives the lines that have been written since the last call. */
  async *read(isLast: boolean, signal: AbortSignal): AsyncIterable<LogLine[]> {
    const before = this.#reached;
    const old = this.#live;
    const now = await this.#open(this.#path);
    const isReplaced = now !== undefined && now.inode !== old?.inode;
    if (isReplaced) this.#live = now;
    else await now?.file.close();
    try {
      if (old && isReplaced) await sleep(ROTATION_MS);
      if (old) yield* this.#drain(old, signal);
    } finally {
      if (isReplaced) await old?.file.close();
    }
    if (isReplaced || !old) yield* this.#readRotated(signal);
    if (isReplaced) yield* this.#drain(now, signal);

    // A program's last words may lack a newline.
    if (this.#begun.size === 0 || !(isLast || this.#reached === before)) return;
    const unfinished = [...this.#begun.values()].map(decoded);
    this.#begun.clear();
    yield unfinished;
  }

  async close(): Promise<void> {
    await this.#live?.file.close();
  }

  /** Reads the rotated files that have not been seen: all of them at first, and later those that a slow reader missed. */
  async *#readRotated(signal: AbortSignal): AsyncIterable<LogLine[]> {
    const folder = posix.dirname(this.#path);
    const paths = (await this.#host.list(folder)).map((name) => `${folder}/${name.replace(/\.gz$/, "")}`);
    const seen = this.#rotated;
    this.#rotated = new Set(paths.filter((path) => path.startsWith(`${this.#path}.`) && !path.endsWith(".tmp")));
    for (const path of this.#rotated) {
      if (seen.has(path)) continue;
      const plain = await this.#open(path);
      const segment = plain ?? (await this.#open(`${path}.gz`));
      try {
        if (segment) yield* this.#drain(segment, signal, !plain);
      } finally {
        await segment?.file.close();
      }
    }
  }

  #open(path: string): Promise<Segment | undefined> {
    return this.#host.hold(path, async (held) => {
      if (held?.info.type !== "file") return undefined;
      const file = await open(held.location);
      return { file, inode: (await file.stat({ bigint: true })).ino, linesIn: createLineReader(), isFresh: false };
    });
  }

  async *#drain(segment: Segment, signal: AbortSignal, isCompressed = false): AsyncIterable<LogLine[]> {
    const stored = chunksOf(segment.file);
    // The loop below gets the pipeline's error.
    const chunks: AsyncIterable<Buffer> = isCompressed ? pipeline(stored, createGunzip(), () => {}) : stored;
    for await (const chunk of chunks) {
      signal.throwIfAborted();
      const lines = segment.linesIn(chunk).flatMap((record) => this.#take(record, segment) ?? []);
      if (lines.length > 0) yield lines;
    }
  }

  /** Gives the line that a record completes, if it does. One that is not in CRI's format is shown as it is. */
  #take(record: string, segment: Segment): LogLine | undefined {
    const [, seconds, fraction = "", zone, stream = "", tag, text = record] = RECORD.exec(record) ?? [];
    const micros = Date.parse(`${seconds}${zone}`) * 1000 + Number(fraction.padEnd(6, "0").slice(0, 6));
    segment.isFresh ||= micros > this.#reached;
    if (!segment.isFresh) return undefined;
    this.#reached = micros || this.#reached;
    const begun = this.#begun.get(stream);
    const line = {
      unixMs: begun?.unixMs ?? BigInt(Math.floor(this.#reached / 1000)),
      source: this.#source,
      text: ((begun?.text ?? "") + text).slice(0, MOST_LINE_CHARACTERS),
    };
    if (tag === "P") return void this.#begun.set(stream, line);
    this.#begun.delete(stream);
    return decoded(line);
  }
}

function decoded(line: LogLine): LogLine {
  return { ...line, text: textOf(bytesOf(line.text)) };
}

/** Reads on from where the last read of this file ended. */
async function* chunksOf(file: FileHandle): AsyncIterable<Buffer> {
  for (;;) {
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.allocUnsafe(CHUNK_BYTES), position: null });
    if (bytesRead === 0) return;
    yield buffer.subarray(0, bytesRead);
  }
}
