import type { FileHandle } from "node:fs/promises";
import type { Content } from "./digest.ts";

const BATCH_BYTES = 1024 * 1024;
/** A batch that is not full is written after this long, so that little is lost with a process that is killed. */
const BATCH_MS = 20;
/** A sync starts after this many bytes, while the rest arrives, which leaves little for the last one. */
const SYNC_BYTES = 32 * 1024 * 1024;

interface AppendOptions {
  readonly onChunk: (chunk: Uint8Array) => void;
  /** Makes the error for a failure of the disk. A failure of the content is thrown as it is. */
  readonly explain: (caught: unknown) => Error;
}

/** Appends and syncs, in large writes that overlap with the reading. What was read is written even if the rest fails. */
export async function appendAll(
  file: FileHandle,
  content: Content,
  { onChunk, explain }: AppendOptions,
): Promise<void> {
  let batch: Uint8Array[] = [];
  let [batched, unsynced] = [0, 0];
  let [earlier, written, synced] = [Promise.resolve(), Promise.resolve(), Promise.resolve()];
  let timer: NodeJS.Timeout | undefined;
  const fail = (caught: unknown): never => {
    throw explain(caught);
  };
  const flush = (): void => {
    const [chunks, bytes] = [batch, batched];
    clearTimeout(timer);
    [batch, batched, timer] = [[], 0, undefined];
    earlier = written;
    written = written.then(() => writeFully(file, chunks, bytes).catch(fail));
    written.catch(() => {}); // it is awaited later, as is `synced`
    unsynced += bytes;
    if (unsynced < SYNC_BYTES) return;
    unsynced = 0;
    synced = synced.then(() => file.datasync().catch(fail));
    synced.catch(() => {});
  };

  try {
    for await (const chunk of content) {
      onChunk(chunk);
      batch.push(chunk);
      batched += chunk.length;
      timer ??= setTimeout(flush, BATCH_MS);
      if (batched >= BATCH_BYTES) flush();
      await earlier; // reading stays one batch ahead of the disk
    }
  } finally {
    flush();
    await Promise.allSettled([written, synced]);
  }
  await Promise.all([written, synced]);
  await file.sync().catch(fail);
}

async function writeFully(file: FileHandle, chunks: Uint8Array[], bytes: number): Promise<void> {
  if (bytes === 0) return;
  const { bytesWritten } = await file.writev(chunks);
  // A write that is cut short gives no reason, and the next one does.
  if (bytesWritten < bytes) await file.appendFile(Buffer.concat(chunks).subarray(bytesWritten));
}
