import { createHash } from "node:crypto";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { messageOf, systemCode } from "../../shared/errors.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import type { HttpResponse } from "../../shared/http/http-client.ts";
import { asFault, ProbeFault, unusable } from "./fault.ts";
import type { Route } from "./route.ts";
import type { Session } from "./session.ts";

/** A manifest, a configuration or a layer. */
export interface Part {
  /** What messages call it, such as `the layer`. */
  readonly noun: string;
  readonly digest: string;
  readonly size: number;
}

/** How to read a part, and how much of it. */
export interface Reading {
  /** Sends one GET for the part. */
  get(host: Session, headers: Readonly<Record<string, string>>): Promise<HttpResponse>;
  /** From 2.0, containerd reads gzip's header as it opens a part, and goes on to the next host if that is wrong. */
  readonly opensGzip: boolean;
  onChunk?(chunk: Uint8Array): void;
  /** Only so many bytes are wanted, or only so many for certain once the time `until` has come. */
  readonly sample?: { readonly bytes: number; readonly until?: number };
}

/** The digests that containerd accepts. */
export const DIGEST = /^(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})$/;
/** How often containerd resumes a download that has not moved. */
const MOST_IDLE_RESUMES = 3;
const CUT_SHORT = ["UND_ERR_SOCKET", "UND_ERR_RES_CONTENT_LENGTH_MISMATCH"];

/**
 * Reads a part as containerd does: from the first host that does not refuse it, and again from where a connection was
 * closed. Gives the last host that it read from, and whether it read to the end.
 */
export async function readPart(route: Route, part: Part, reading: Reading): Promise<[Session, whole: boolean]> {
  const { digest, size } = part;
  const { sample } = reading;
  const name = `${part.noun} ${digest.slice(0, 19)}`;
  const hash = createHash(digest.slice(0, digest.indexOf(":")));
  const end = sample && sample.until === undefined && size > sample.bytes ? sample.bytes : undefined;
  const notGzip = `${name} is wrongly said to be gzip`;
  const passedOver = new Set<Session>();
  let offset = 0;
  for (let idle = 0; ; ) {
    const from = offset;
    const [host, response] = await route.first(async (asked) => {
      if (passedOver.has(asked)) throw new ProbeFault("registry-bad-answer", notGzip, { odd: true });
      return open(asked, reading, from, end);
    });
    const ranged = response.status === 206 || response.header("content-range") !== undefined;
    const length = response.header("content-encoding") ? undefined : response.header("content-length");
    route.odd ||= !ranged && (response.status !== 200 || Number(length ?? size) !== size);
    // A host that knows no ranges starts over.
    let skip = ranged ? 0 : from;
    try {
      for await (const arrived of decoded(response)) {
        const chunk = arrived.subarray(skip);
        skip = Math.max(0, skip - arrived.length);
        offset += chunk.length;
        if (offset > size) throw unusable(`${name} is longer than its ${size} bytes`);
        host.requireTime();
        hash.update(chunk);
        reading.onChunk?.(chunk);
        if (sample && offset >= sample.bytes && offset < size && Date.now() >= (sample.until ?? 0))
          return [host, false];
      }
      if (offset < size) throw unusable(`${name} ends after ${offset} of its ${size} bytes`);
    } catch (caught) {
      route.odd = true;
      if (caught instanceof ProbeFault) throw route.fail(host, caught);
      if (systemCode(caught)?.startsWith("Z_")) {
        if (!reading.opensGzip || offset > from) throw route.fail(host, unusable(notGzip));
        passedOver.add(host);
        continue;
      }
      if (!(caught instanceof HttpFailure)) throw caught;
      idle = offset > from ? 0 : idle + 1;
      const isCut = CUT_SHORT.includes(systemCode(caught.cause) ?? "");
      if (!isCut || idle > MOST_IDLE_RESUMES) {
        const how = isCut ? "it closes the connection" : messageOf(caught.cause);
        throw route.fail(host, unusable(`${how} after ${offset} of the ${size} bytes of ${name}`));
      }
      if (offset < size) continue;
    }
    if (!digest.endsWith(`:${hash.digest("hex")}`)) throw route.fail(host, unusable(`${name} has other content`));
    return [host, true];
  }
}

async function open(host: Session, reading: Reading, offset: number, end: number | undefined): Promise<HttpResponse> {
  if (offset === 0 && end === undefined) return reading.get(host, { "accept-encoding": "gzip" });
  let response: HttpResponse;
  try {
    response = await reading.get(host, { range: `bytes=${offset}-${end === undefined ? "" : end - 1}` });
  } catch (caught) {
    // containerd asks for no range until it has to resume.
    if (offset === 0 && [400, 416, 501].includes(asFault(caught).fault.status ?? 0))
      return open(host, reading, 0, undefined);
    throw caught;
  }
  const range = response.header("content-range");
  if (range === undefined || range.startsWith(`bytes ${offset}-`)) return response;
  await response.discard();
  throw new ProbeFault("registry-bad-answer", `it sends ${range} when asked for those from ${offset}`, { odd: true });
}

/** Gives a response's body, unzipped if the server zipped it. */
export function decoded({ header, body }: HttpResponse): AsyncIterable<Uint8Array> {
  // A failure reaches the reader through the stream.
  return header("content-encoding")?.toLowerCase() === "gzip" ? pipeline(body, createGunzip(), () => {}) : body;
}
