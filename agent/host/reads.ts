import { readFile } from "node:fs/promises";
import { measure } from "../../shared/blobs/digest.ts";
import { TRANSFER_MS } from "./file-calls.ts";
import { notAFile } from "./file-errors.ts";
import type { Entry } from "./paths.ts";

/** A file up to this size is hashed in one read, and must be read within the shorter time limit. */
const CHUNK_BYTES = 512 * 1024;

/** Reads the whole of a file that has been found. */
export async function contentOf({ path, location, found, calls }: Entry): Promise<Buffer> {
  if (found?.isFIFO()) throw notAFile(path); // opening it would wait for a writer
  return calls.run(() => readFile(location), found && found.size > CHUNK_BYTES ? TRANSFER_MS : undefined);
}

/** Reads a file in pieces. With `reused`, each piece is valid only until the next is asked for. */
export async function* chunksOf({ location, calls }: Entry, reused?: Buffer): AsyncIterable<Buffer> {
  const file = await calls.open(location, "r");
  try {
    for (;;) {
      const { buffer, bytesRead } = await calls.run(() => file.read(reused ?? Buffer.allocUnsafe(64 * 1024)));
      if (bytesRead === 0) return;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    await calls.close(file);
  }
}

/** Hashes a file. One buffer is reused, so that a large binary leaves no garbage behind. */
export async function digestOfFile(entry: Entry): Promise<string> {
  const buffer = Buffer.allocUnsafe(Math.min((entry.found?.size ?? 0) + 1024, CHUNK_BYTES));
  return (await measure(chunksOf(entry, buffer))).digest;
}
