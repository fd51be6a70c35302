import { KkError } from "../errors.ts";
import { type BlobStore, CHUNK_BYTES } from "./blob-store.ts";
import type { Content, Measured } from "./digest.ts";

/** A message of an upload call. Only the first has the digest. */
export interface BlobChunk {
  readonly digest: string;
  readonly data: Uint8Array;
}

/** Content on the operator's machine. */
export interface LocalBlob extends Measured {
  /** Its name in messages, such as its path. */
  readonly name: string;
  open(): Content;
}

/** The requests of an upload call: `agent.putBlob(toChunks(digest, store.read(digest)))`. */
export async function* toChunks(digest: string, content: Content): AsyncIterable<BlobChunk> {
  yield { digest, data: new Uint8Array() };
  for await (const bytes of content) {
    for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
      yield { digest: "", data: bytes.subarray(start, start + CHUNK_BYTES) };
    }
  }
}

/** The handler's side of an upload call. */
export async function receiveChunks(store: BlobStore, chunks: AsyncIterable<Partial<BlobChunk>>): Promise<Measured> {
  const messages = chunks[Symbol.asyncIterator]();
  const first = await messages.next();
  if (first.done) throw new KkError({ code: "usage", message: "an upload was empty", remedy: "Send a digest first." });
  async function* content(): AsyncIterable<Uint8Array> {
    for (let next = first; !next.done; next = await messages.next()) if (next.value.data) yield next.value.data;
  }
  return store.put(first.value.digest ?? "", content());
}
