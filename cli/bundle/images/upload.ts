import { Readable } from "node:stream";
import type { Measured } from "../../../shared/blobs/digest.ts";
import { HttpFailure } from "../../../shared/http/failure.ts";
import { withRetries } from "../../../shared/http/retry.ts";
import type { LocalBlob } from "../../artifacts/upload.ts";
import type { Session } from "../session.ts";
import type { Repository } from "./requests.ts";

export type Outcome = "present" | "mounted" | "uploaded" | "unavailable";

export interface UploadOptions {
  /** Other repositories of the registry that may have the blob. */
  readonly mountFrom: readonly string[];
  /** Undefined if the content is not at hand. */
  readonly content: () => Promise<LocalBlob | undefined>;
}

/** An expired token, a lost upload or bytes damaged on the way give these, and a new upload gets past them. */
const SPOILT_UPLOAD = [400, 401, 404, 416];
const MOST_SPOILT_UPLOADS = 4;

export async function ensureBlob(
  to: Repository,
  blob: Measured,
  options: UploadOptions,
  session: Session,
): Promise<Outcome> {
  const { limit, meter, retries } = session;
  const isThere = async (): Promise<boolean> => (await to.head(`blobs/${blob.digest}`)) !== undefined;
  if (await to.retrying(isThere)) return "present";
  for (const from of options.mountFrom) {
    if (await to.retrying(() => mount(to, blob, from))) return "mounted";
  }
  const local = await options.content();
  if (!local) return "unavailable";

  let attempts = 0;
  let spoilt = 0;
  const attempt = async (onBytes: (sent: number) => void): Promise<void> => {
    // A failure at the very end of an upload does not mean that the blob was lost.
    if (attempts++ > 0 && (await isThere())) return;
    const failure = await upload(to, local, onBytes);
    if (!failure) return;
    const again = SPOILT_UPLOAD.includes(failure.status ?? 0) && ++spoilt < MOST_SPOILT_UPLOADS;
    throw again ? new HttpFailure(failure.message, { transient: true, status: failure.status }) : failure;
  };
  const label = `${to.name} ${blob.digest.slice(7, 19)}`;
  await limit(() => meter.track(label, blob.size, (onBytes) => withRetries(() => attempt(onBytes), retries)));
  return "uploaded";
}

async function mount(to: Repository, { digest }: Measured, from: string): Promise<boolean> {
  const path = `blobs/uploads/?${new URLSearchParams({ mount: digest, from })}`;
  const response = await to.send(path, { method: "POST", alsoPull: [from] });
  if (response.status >= 500 || response.status === 429) throw await response.failure();
  await response.discard();
  return response.status === 201;
}

/** Gives the registry's refusal of the content, if it refuses it. */
async function upload(
  to: Repository,
  blob: LocalBlob,
  onBytes: (sent: number) => void,
): Promise<HttpFailure | undefined> {
  const opened = await to.send("blobs/uploads/", { method: "POST" });
  const location = opened.status === 202 && opened.header("location");
  if (!location) throw await opened.failure();
  await opened.discard();
  const url = new URL(location, opened.url);
  url.search += `${url.search ? "&" : ""}digest=${encodeURIComponent(blob.digest)}`;

  async function* counted(): AsyncIterable<Uint8Array> {
    let sent = 0;
    for await (const chunk of blob.open()) {
      yield chunk;
      sent += chunk.length;
      onBytes(sent);
    }
  }
  const body = Readable.from(counted(), { objectMode: false });
  const headers = { "content-type": "application/octet-stream", "content-length": String(blob.size) };
  try {
    const response = await to.send(url, { method: "PUT", headers, body });
    if (response.status !== 201) return await response.failure();
    await response.discard();
    return undefined;
  } finally {
    body.destroy();
  }
}
