import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import type { Measured } from "../../shared/blobs/digest.ts";
import type { DownloadOptions } from "../../shared/http/download.ts";
import type { HttpClient } from "../../shared/http/http-client.ts";
import { withRetries } from "../../shared/http/retry.ts";
import { counted } from "../progress.ts";

/** Fetches a file whose digest nobody publishes. With nothing to check a resumed one against, a retry starts over. */
export function fetchUnlisted(
  url: URL,
  http: HttpClient,
  store: BlobStore,
  options: DownloadOptions,
): Promise<Measured> {
  const attempt = async (): Promise<Measured> => {
    const response = await http.send(url, { signal: options.signal });
    if (response.status !== 200) throw await response.failure();
    return store.add(counted(response.body, (bytes) => options.onBytes?.(bytes)));
  };
  return withRetries(attempt, options);
}
