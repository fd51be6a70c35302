import { posix } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { KkError, messageOf } from "../../../shared/errors.ts";

export interface Member {
  /** Relative, and with no `..` in it. */
  readonly name: string;
  readonly mode: number;
  readonly content: Readable;
}

/** Visits the regular files of a gzipped tar in turn. A visitor reads a member to its end or not at all. */
export async function visitMembers(
  archive: Readable,
  visit: (member: Member) => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const { extract } = await import("tar-stream");
  const entries = extract();
  const feeding = pipeline(archive, createGunzip(), entries, { signal });
  feeding.catch(() => {}); // it also fails the loop below
  let visiting = false;
  try {
    for await (const entry of entries) {
      const { name, type, mode = 0o644 } = entry.header;
      const safeName = checkName(name);
      if (type === "file" || type === "contiguous-file") {
        visiting = true;
        // Set-id bits are dropped, as every file becomes root's.
        await visit({
          name: safeName,
          mode: mode & 0o777,
          content: Readable.from(explained(entry), { objectMode: false }),
        });
        visiting = false;
      }
      entry.resume();
    }
    await feeding;
  } catch (caught) {
    signal.throwIfAborted();
    throw visiting ? caught : unreadable(caught);
  }
}

async function* explained(entry: AsyncIterable<unknown>): AsyncIterable<unknown> {
  try {
    yield* entry;
  } catch (caught) {
    throw unreadable(caught);
  }
}

function checkName(name: string): string {
  if (!name.startsWith("/") && !name.split("/").includes("..") && !name.includes("\0")) return posix.normalize(name);
  const message = `the archive has a path that leaves its destination: ${JSON.stringify(name)}`;
  throw new KkError({ code: "blob-invalid", message, remedy: "Use an archive whose paths are relative." });
}

function unreadable(caught: unknown): KkError {
  if (caught instanceof KkError) return caught;
  const message = `the archive is not a whole gzipped tar: ${messageOf(caught)}`;
  return new KkError({ code: "blob-invalid", message, remedy: "Check the file at its source." }, { cause: caught });
}
