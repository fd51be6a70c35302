import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { LocalBlob } from "../../shared/blobs/chunks.ts";
import type { Content, Measured } from "../../shared/blobs/digest.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import type { HttpResponse } from "../../shared/http/http-client.ts";
import { withRetries } from "../../shared/http/retry.ts";
import type { RegistryClient } from "../../shared/registry/client.ts";
import { originOf } from "../../shared/registry/model.ts";
import type { Session } from "../session.ts";
import type { Repository } from "./requests.ts";

export type Outcome = "present" | "mounted" | "uploaded" | "unavailable";

export interface UploadOptions {
  /** Other repositories of the registry that may have the blob. */
  readonly mountFrom: readonly string[];
  /** The blob's content, or undefined if it is not at hand. */
  readonly content: () => Promise<LocalBlob | undefined>;
}

/** Statuses that a new upload can get past. They follow an expired token, a lost upload or damaged bytes. */
const RESTART_STATUSES = [400, 401, 404, 416];
const MOST_RESTARTS = 4;

const KIB = 1024;
/** The sizes to try in turn when a request is refused as too large. */
const CHUNK_SIZES = [32_768, 8192, 2048, 512, 128].map((size) => size * KIB);
const REFUSAL_WAIT_MS = 1000;
const OCTETS = { "content-type": "application/octet-stream" };

/** The size of chunk that a registry has come down to, which holds for its other blobs too. */
const chunkSizes = new WeakMap<RegistryClient, number>();

/** How one attempt sends a blob. */
interface Sending {
  readonly onBytes: (sent: number) => void;
  /** Waits for a refusal before the bulk is sent. A server that refuses and hangs up is not heard while the client writes. */
  readonly waitsForRefusal: boolean;
}

/** Gets a blob into a repository: it is there already, or is mounted from another repository, or is uploaded. */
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
  let restarts = 0;
  const attempt = async (onBytes: Sending["onBytes"]): Promise<void> => {
    const isRetry = attempts++ > 0;
    // A failure at the very end of an upload does not mean that the blob was lost.
    if (isRetry && (await isThere())) return;
    const failure = await upload(to, local, { onBytes, waitsForRefusal: isRetry });
    if (!failure) return;
    const again = RESTART_STATUSES.includes(failure.status ?? 0) && ++restarts < MOST_RESTARTS;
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

/** Uploads a blob, in smaller chunks if need be. It gives the registry's refusal, if there is one. */
async function upload(to: Repository, blob: LocalBlob, sending: Sending): Promise<HttpFailure | undefined> {
  for (;;) {
    const most = Math.min(blob.size, chunkSizes.get(to.client) ?? blob.size);
    const opened = await to.send("blobs/uploads/", { method: "POST" });
    const url = await nextLocation(to, opened);
    if (!url) throw await opened.failure();
    const response = await (most < blob.size
      ? sendChunks(to, url, blob, most, sending)
      : sendWhole(to, url, blob, sending));
    if (response.status === 201) return void (await response.discard());
    const failure = await response.failure();
    if (response.status !== 413) return failure;
    const least = Number(opened.header("oci-chunk-min-length")) || 0;
    const smaller = [...CHUNK_SIZES.filter((size) => size > least), least].find((size) => size > 0 && size < most);
    if (smaller === undefined) {
      const message = `${failure.message}, to a request of as little as ${Math.ceil(most / KIB)} KiB`;
      return new HttpFailure(message, { transient: false, status: 413 });
    }
    chunkSizes.set(to.client, Math.min(smaller, chunkSizes.get(to.client) ?? smaller));
  }
}

/** Where an upload goes on, if the answer lets it. */
async function nextLocation(to: Repository, response: HttpResponse): Promise<URL | undefined> {
  const location = response.status === 202 && response.header("location");
  const url = location && URL.parse(location, response.url.href);
  if (!url) return undefined;
  await response.discard();
  // A registry behind a proxy that ends TLS may give the address that the proxy knows it by.
  const { endpoint } = to.client;
  return url.protocol === "http:" && !endpoint.plainHttp
    ? new URL(originOf(endpoint) + url.pathname + url.search)
    : url;
}

async function sendWhole(to: Repository, url: URL, blob: LocalBlob, sending: Sending): Promise<HttpResponse> {
  async function* counted(): AsyncIterable<Uint8Array> {
    let sent = 0;
    for await (const chunk of blob.open()) {
      yield chunk;
      sent += chunk.length;
      sending.onBytes(sent);
    }
  }
  const body = Readable.from(sending.waitsForRefusal ? withPause(counted()) : counted(), { objectMode: false });
  const headers = { ...OCTETS, "content-length": String(blob.size) };
  try {
    return await to.send(withDigest(url, blob), { method: "PUT", headers, body });
  } finally {
    body.destroy();
  }
}

async function sendChunks(
  to: Repository,
  first: URL,
  blob: LocalBlob,
  size: number,
  { onBytes, waitsForRefusal }: Sending,
): Promise<HttpResponse> {
  let url = first;
  let sent = 0;
  for await (const chunk of chunksOf(blob.open(), size)) {
    const range = `${sent}-${sent + chunk.length - 1}`;
    const headers = { ...OCTETS, "content-range": range, "content-length": String(chunk.length) };
    // No later chunk is larger than the first.
    const body = waitsForRefusal && sent === 0 ? Readable.from(withPause([chunk]), { objectMode: false }) : chunk;
    const response = await to.send(url, { method: "PATCH", headers, body });
    const next = await nextLocation(to, response);
    // Only the closing request may say that the blob is stored.
    if (!next && response.status === 201) throw await response.failure();
    if (!next) return response;
    url = next;
    sent += chunk.length;
    onBytes(sent);
  }
  return to.send(withDigest(url, blob), { method: "PUT", headers: OCTETS, body: "" });
}

/** Pauses after the first byte, since the request's headers go out only with that. */
async function* withPause(pieces: AsyncIterable<Uint8Array> | Uint8Array[]): AsyncIterable<Uint8Array> {
  let hasPaused = false;
  for await (const piece of pieces) {
    if (hasPaused) yield piece;
    else {
      yield piece.subarray(0, 1);
      await sleep(REFUSAL_WAIT_MS);
      hasPaused = true;
      yield piece.subarray(1);
    }
  }
}

async function* chunksOf(content: Content, size: number): AsyncIterable<Buffer> {
  let held: Uint8Array[] = [];
  let length = 0;
  for await (const piece of content) {
    held.push(piece);
    for (length += piece.length; length >= size; length -= size) {
      const joined = Buffer.concat(held);
      yield joined.subarray(0, size);
      held = [joined.subarray(size)];
    }
  }
  if (length > 0) yield Buffer.concat(held);
}

function withDigest(location: URL, { digest }: Measured): URL {
  const url = new URL(location);
  url.search += `${url.search ? "&" : ""}digest=${encodeURIComponent(digest)}`;
  return url;
}
