import { constants, type Stats } from "node:fs";
import { type FileHandle, open, readFile, stat } from "node:fs/promises";
import { devNull } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { systemCode } from "./errors.ts";

const CHUNK_BYTES = 64 * 1024;
const POLL_MS = 20;
/** How long a writer that was started together with kkctl has to open its end of a pipe. */
const WRITER_MS = 2_000;
/** How long a pipe may be silent. A person may have to unlock the password store behind it. */
const SILENCE_MS = 120_000;

/** The error for a path that could be read for ever. Its message follows the path, as in "is a device". */
export class UnfitInput extends Error {}

/**
 * Refuses a pipe, socket or device, for an input that is large or is read twice. A folder is left to fail where it is
 * read.
 */
export async function regularFile(path: string): Promise<Stats> {
  const info = await stat(path);
  if (info.isFile() || info.isDirectory()) return info;
  throw new UnfitInput(
    `is a ${info.isFIFO() ? "pipe" : info.isSocket() ? "socket" : "device"}, and not a regular file`,
  );
}

export async function readRegularFile(path: string): Promise<Buffer> {
  await regularFile(path);
  return readFile(path);
}

/**
 * Reads a file, or a pipe such as the shell's `<(…)`, and stops once it has more than `most` bytes. `onWait` is called
 * if a pipe's writer is slow.
 */
export async function readInput(path: string, most: number, onWait?: () => void): Promise<Buffer> {
  if (path === devNull) return Buffer.alloc(0);
  const isPipe = (await stat(path)).isFIFO();
  if (!isPipe) await regularFile(path);
  // Opening a pipe would otherwise wait for a writer, in a thread that nothing can interrupt.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const chunks: Buffer[] = [];
    for (let size = 0; size <= most; ) {
      const chunk = isPipe ? await nextFromPipe(file, size > 0, onWait) : await next(file);
      if (chunk.length === 0) break;
      chunks.push(chunk);
      size += chunk.length;
    }
    return Buffer.concat(chunks);
  } finally {
    await file.close();
  }
}

async function next(file: FileHandle): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.alloc(CHUNK_BYTES), 0, CHUNK_BYTES, null);
  return buffer.subarray(0, bytesRead);
}

/** Waits for a pipe's next chunk. With no writer a pipe reads as ended, and with a silent one as EAGAIN. */
async function nextFromPipe(file: FileHandle, begun: boolean, onWait?: () => void): Promise<Buffer> {
  let hadWriter = begun;
  for (let waited = 0; waited < SILENCE_MS; waited += POLL_MS) {
    const chunk = await next(file).catch((caught: unknown) => {
      if (systemCode(caught) !== "EAGAIN") throw caught;
      hadWriter = true;
    });
    if (chunk && (chunk.length > 0 || hadWriter)) return chunk;
    if (waited === WRITER_MS && !hadWriter) throw new UnfitInput("is a pipe that nothing writes to");
    if (waited === WRITER_MS) onWait?.();
    await sleep(POLL_MS);
  }
  throw new UnfitInput(`is a pipe whose writer has sent nothing for ${SILENCE_MS / 1000} s`);
}
