import type { BlobStore, Resume } from "../blobs/blob-store.ts";
import type { Measured } from "../blobs/digest.ts";
import { KkError } from "../errors.ts";
import { displayUrl, HttpFailure } from "./failure.ts";
import type { HttpResponse } from "./http-client.ts";
import { type RetryOptions, withRetries } from "./retry.ts";

export interface DownloadOptions extends RetryOptions {
  /** Gets the number of bytes held so far. It falls back if the download starts over. */
  readonly onBytes?: (held: number) => void;
  /** Where the size is known, a source that sends more is cut off. */
  readonly size?: number;
}

/** Sends one GET with these headers. */
export type Get = (headers: Readonly<Record<string, string>>) => Promise<HttpResponse>;

/** Content that is wrong this often is wrong at its source, so it is not fetched again. */
const MOST_MISMATCHES = 5;

/** Fetches a blob into the store, with retries that go on from the last byte received. */
export function download(store: BlobStore, digest: string, get: Get, options: DownloadOptions = {}): Promise<Measured> {
  let held = 0;
  let mismatches = 0;

  async function* counted({ body, url }: HttpResponse): AsyncIterable<Uint8Array> {
    for await (const chunk of body) {
      held += chunk.length;
      if (options.size !== undefined && held > options.size) {
        throw new HttpFailure(`${displayUrl(url)} is longer than the ${options.size} bytes due`, { transient: false });
      }
      yield chunk;
      options.onBytes?.(held);
    }
  }

  const resume: Resume = async (offset) => {
    const response = await get(offset > 0 ? { range: `bytes=${offset}-` } : {});
    const resumed = response.status === 206 && response.header("content-range")?.startsWith(`bytes ${offset}-`);
    if (offset > 0 && !resumed && (response.status === 206 || response.status === 416)) {
      await response.discard();
      return resume(0);
    }
    if (response.status !== 200 && !resumed) throw await response.failure();
    held = resumed ? offset : 0;
    return { offset: held, content: counted(response) };
  };

  const attempt = (): Promise<Measured> =>
    store.putResumable(digest, resume).catch((caught: unknown) => {
      const mismatch = caught instanceof KkError && caught.code === "digest-mismatch";
      if (!mismatch) throw caught;
      throw new HttpFailure(caught.message, { transient: ++mismatches < MOST_MISMATCHES, cause: caught });
    });
  return withRetries(attempt, { ...options, progress: () => held });
}
