import { createHash, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { type FileHandle, lstat, mkdir, open, readdir, rename, rm, stat, utimes } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { KkError, messageOf, systemCode } from "../errors.ts";
import { appendAll } from "./append-all.ts";
import { type Content, hexOf, type Measured, measure } from "./digest.ts";

export const CHUNK_BYTES = 256 * 1024;

/** Gives a blob's bytes from `offset` on, or from 0 if the source cannot resume. */
export type Resume = (offset: number) => Promise<{ readonly offset: number; readonly content: Content }>;

export interface PruneOptions {
  readonly keep?: Iterable<string>;
  /** Spares what was stored, or found by `missing`, more recently than this. */
  readonly unusedForMs?: number;
}

const KEPT_UNUSED_MS = 30 * 24 * 3600_000;
/**
 * Cache folders that gain an entry with every edit. The others have one for each release, and spare a site a download.
 */
const GROWING_FOLDERS = ["digests", "renderings", "helm", "uploads"];

/** A folder of content by digest, laid out as `sha256/HEX`. Several processes may share it. */
export class BlobStore {
  readonly folder: string;
  readonly #blobs: string;
  readonly #partials: string;
  /** The partial files that this store is writing. */
  readonly #writing = new Set<string>();

  constructor(folder: string) {
    this.folder = folder;
    this.#blobs = join(folder, "sha256");
    this.#partials = join(folder, "partial");
  }

  path(digest: string): string {
    return join(this.#blobs, hexOf(digest));
  }

  async size(digest: string): Promise<number | undefined> {
    return (await stat(this.path(digest)).catch(ifMissing))?.size;
  }

  async has(digest: string): Promise<boolean> {
    return (await this.size(digest)) !== undefined;
  }

  /** Like `has`, for content that is about to be run or relied on. It is read, and removed if it is damaged. */
  async holds(digest: string): Promise<boolean> {
    if ((await this.missing([digest])).length > 0) return false;
    if ((await measure(this.read(digest))).digest === digest) return true;
    await this.remove(digest);
    return false;
  }

  /** The digests that the store lacks. The others count as used now, as the caller is about to rely on them. */
  async missing(digests: Iterable<string>): Promise<string[]> {
    const now = new Date();
    const absent: string[] = [];
    for (const digest of new Set(digests)) {
      await utimes(this.path(digest), now, now).catch((caught: unknown) => {
        ifMissing(caught);
        absent.push(digest);
      });
    }
    return absent;
  }

  read(digest: string, start = 0): Readable {
    return createReadStream(this.path(digest), { start, highWaterMark: CHUNK_BYTES });
  }

  /** Stores content. It throws `digest-mismatch`, and keeps nothing, unless the content has this digest. */
  put(digest: string, content: Content): Promise<Measured> {
    hexOf(digest);
    return this.#write(digest, async () => ({ offset: 0, content }), false);
  }

  /** Stores content whose digest is not known yet. */
  add(content: Content): Promise<Measured> {
    return this.#write(undefined, async () => ({ offset: 0, content }), false);
  }

  /** Like `put`, but goes on from what an interrupted or killed call left, and leaves its own bytes to the next. */
  putResumable(digest: string, resume: Resume): Promise<Measured> {
    return this.#write(digest, resume, true);
  }

  async remove(digest: string): Promise<void> {
    await rm(this.path(digest), { force: true });
  }

  /** Removes blobs and abandoned partial files, and gives the bytes freed. */
  async prune({ keep = [], unusedForMs = 0 }: PruneOptions = {}): Promise<number> {
    const kept = new Set([...keep].map(hexOf));
    const blobs = (await list(this.#blobs)).filter((hex) => !kept.has(hex)).map((hex) => join(this.#blobs, hex));
    let freed = 0;
    for (const path of [...blobs, ...(await this.#abandoned(""))]) {
      const info = await stat(path).catch(ifMissing);
      if (!info || (unusedForMs > 0 && Date.now() - info.mtimeMs < unusedForMs)) continue;
      await rm(path, { force: true });
      freed += info.size;
    }
    return freed;
  }

  async #write(expected: string | undefined, resume: Resume, resumable: boolean): Promise<Measured> {
    const prefix = expected === undefined ? "new" : hexOf(expected);
    const partial = join(this.#partials, `${prefix}.${process.pid}.${randomUUID()}`);
    let keepPartial = resumable;
    this.#writing.add(partial);
    try {
      const file = await this.#local(this.#openPartial(partial, resumable ? prefix : undefined));
      const found = await this.#fill(file, expected, resume).finally(() => file.close());
      keepPartial = false;
      if (expected !== undefined && found.digest !== expected) throw mismatch(expected, found);
      await this.#local(this.#publish(partial, found.digest));
      return found;
    } catch (caught) {
      // Part of a download is not worth a disk on which nothing else can be written.
      if (caught instanceof KkError && caught.code === "disk-full") keepPartial = false;
      throw caught;
    } finally {
      if (!keepPartial) await rm(partial, { force: true });
      this.#writing.delete(partial);
    }
  }

  async #openPartial(partial: string, resumePrefix: string | undefined): Promise<FileHandle> {
    await mkdir(this.#blobs, { recursive: true, mode: 0o700 });
    await mkdir(this.#partials, { recursive: true, mode: 0o700 });
    const [earlier] = resumePrefix === undefined ? [] : await this.#abandoned(resumePrefix);
    // Of several writers that want the same file, one rename wins and the others start afresh.
    if (earlier) await rename(earlier, partial).catch(ifMissing);
    return open(partial, "a+", 0o600);
  }

  async #fill(file: FileHandle, expected: string | undefined, resume: Resume): Promise<Measured> {
    let hash = createHash("sha256");
    let size = 0;
    const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
    for (let read = -1; read !== 0; size += read) {
      read = (await this.#local(file.read(buffer, 0, buffer.length, size))).bytesRead;
      hash.update(buffer.subarray(0, read));
    }
    const complete = size > 0 && `sha256:${hash.copy().digest("hex")}` === expected;
    const { offset, content } = complete ? { offset: size, content: [] } : await resume(size);
    if (offset !== size) {
      await this.#local(file.truncate(0));
      hash = createHash("sha256");
      size = 0;
    }
    const onChunk = (chunk: Uint8Array): void => {
      hash.update(chunk);
      size += chunk.length;
    };
    await appendAll(file, content, { onChunk, explain: (caught) => diskError(this.folder, caught) });
    return { digest: `sha256:${hash.digest("hex")}`, size };
  }

  async #publish(partial: string, digest: string): Promise<void> {
    await rename(partial, this.path(digest));
    const folder = await open(this.#blobs, "r");
    await folder.sync().finally(() => folder.close());
  }

  async #abandoned(prefix: string): Promise<string[]> {
    const names = (await list(this.#partials)).filter((name) => name.startsWith(prefix));
    return names.flatMap((name) => {
      const path = join(this.#partials, name);
      const pid = Number(name.split(".")[1]);
      return (pid === process.pid ? this.#writing.has(path) : isRunning(pid)) ? [] : [path];
    });
  }

  /** Marks a failure as this disk's, so that it is never blamed on the source of the bytes. */
  #local<Result>(work: Promise<Result>): Promise<Result> {
    return work.catch((caught: unknown) => {
      throw diskError(this.folder, caught);
    });
  }
}

/** A failure of the local disk at `path`. */
export function diskError(path: string, cause: unknown): KkError {
  if (["ENOSPC", "EDQUOT"].includes(systemCode(cause) ?? "")) return diskFull(path, cause);
  const message = `cannot write to ${path} on the local disk: ${messageOf(cause)}`;
  return new KkError({ code: "disk-failed", message, remedy: "Check that path's permissions and disk." }, { cause });
}

export function diskFull(path: string, cause?: unknown): KkError {
  const message = `the local disk that holds ${path} is full`;
  return new KkError({ code: "disk-full", message, remedy: "Free some space there and try again." }, { cause });
}

/** Removes what has lain unused in the cache of kkctl or a coordinator, except these blobs. */
export async function pruneUnused(cache: BlobStore, keep: Iterable<string> = []): Promise<void> {
  await cache.prune({ keep, unusedForMs: KEPT_UNUSED_MS });
  for (const folder of GROWING_FOLDERS.map((name) => join(cache.folder, name))) {
    for (const name of await readdir(folder).catch(() => [])) {
      const info = await lstat(join(folder, name)).catch(() => undefined);
      if (info && Date.now() - info.mtimeMs > KEPT_UNUSED_MS)
        await rm(join(folder, name), { recursive: true, force: true });
    }
  }
}

function mismatch(expected: string, { digest, size }: Measured): KkError {
  return new KkError({
    code: "digest-mismatch",
    message: `expected content with the digest ${expected}, and got ${size} bytes with ${digest}`,
    remedy: "Try again. If it persists, the source has a damaged copy.",
  });
}

function ifMissing(caught: unknown): undefined {
  if (systemCode(caught) === "ENOENT") return undefined;
  throw caught;
}

async function list(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(ifMissing)) ?? [];
}

function isRunning(pid: number): boolean {
  try {
    return pid > 0 && process.kill(pid, 0);
  } catch (caught) {
    return systemCode(caught) === "EPERM";
  }
}
