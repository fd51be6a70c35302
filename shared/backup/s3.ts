import { createHash, createHmac } from "node:crypto";
import { Readable } from "node:stream";
import { KkError, messageOf } from "../errors.ts";
import type { S3Bucket } from "../gen/kkctl/v1/backup_pb.ts";
import { HttpFailure, isTransientStatus } from "../http/failure.ts";
import { HttpClient, type HttpRequest, type HttpResponse } from "../http/http-client.ts";
import { withRetries } from "../http/retry.ts";

/** An object's content, which is opened again for each attempt. `digest` is `sha256:…`. */
export interface S3Content {
  readonly size: number;
  readonly digest: string;
  open(): AsyncIterable<Uint8Array>;
}

interface Call {
  readonly method: NonNullable<HttpRequest["method"]>;
  readonly key?: string;
  readonly query?: Readonly<Record<string, string>>;
  readonly content?: S3Content;
}

const MOST_XML_BYTES = 16 * 1024 * 1024;
const ENTITIES: Partial<Record<string, string>> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };
const REMEDIES: Partial<Record<string, string>> = {
  NoSuchBucket: "Make the bucket first, or correct its name.",
  RequestTimeTooSkewed: "Set the clock right.",
  AuthorizationHeaderMalformed: "Give the bucket's region.",
  PermanentRedirect: "Give the endpoint of the bucket's region.",
};

/** The four calls of S3 that backups need. An SDK would be several times the size of the agent. */
export class S3 {
  readonly #bucket: S3Bucket;
  readonly #signal: AbortSignal;
  readonly #http: HttpClient;

  private constructor(bucket: S3Bucket, signal: AbortSignal) {
    this.#bucket = bucket;
    this.#signal = signal;
    const route = { ca: bucket.caPem || undefined, proxy: URL.parse(bucket.proxy) ?? undefined };
    this.#http = new HttpClient({ route: () => route });
  }

  static async use<Result>(bucket: S3Bucket, signal: AbortSignal, work: (s3: S3) => Promise<Result>): Promise<Result> {
    const s3 = new S3(bucket, signal);
    return work(s3).finally(() => s3.#http.close());
  }

  /** The server checks the content against the digest, which is signed. */
  async put(key: string, content: S3Content): Promise<void> {
    await (await this.#send({ method: "PUT", key, content })).discard();
  }

  async get(key: string): Promise<AsyncIterable<Uint8Array>> {
    return (await this.#send({ method: "GET", key })).body;
  }

  async delete(key: string): Promise<void> {
    await (await this.#send({ method: "DELETE", key })).discard();
  }

  async list(prefix: string): Promise<string[]> {
    const keys: string[] = [];
    for (let after: string | undefined = ""; after !== undefined; ) {
      const query: Record<string, string> = { "list-type": "2", prefix, ...(after && { "continuation-token": after }) };
      const page = (await (await this.#send({ method: "GET", query })).bytes(MOST_XML_BYTES)).toString();
      keys.push(...textsOf(page, "Key"));
      after = textsOf(page, "IsTruncated")[0] === "true" ? textsOf(page, "NextContinuationToken")[0] : undefined;
    }
    return keys;
  }

  async #send(call: Call): Promise<HttpResponse> {
    const { method, content } = call;
    const { bucket, endpoint } = this.#bucket;
    const url = urlOf(this.#bucket, call);
    let code = "";
    const attempt = async (): Promise<HttpResponse> => {
      const digest = content?.digest.replace("sha256:", "") ?? sha256("");
      const signed = signedHeaders({ method, url, digest, at: new Date() }, this.#bucket);
      const headers = { ...signed, ...(content && { "content-length": `${content.size}` }) };
      const body = content && Readable.from(content.open(), { objectMode: false });
      const response = await this.#http.sendOnce(url, { method, headers, body, signal: this.#signal });
      if (response.status < 300) return response;
      const answer = (await response.bytes(MOST_XML_BYTES)).toString();
      code = textsOf(answer, "Code")[0] ?? "";
      const said = [response.status, code, ...textsOf(answer, "Message")].filter(Boolean).join(" ");
      throw new HttpFailure(`it answered ${said}`, { transient: isTransientStatus(response.status) });
    };
    return withRetries(attempt, { signal: this.#signal }).catch((caught: unknown) => {
      this.#signal.throwIfAborted();
      throw new KkError({
        code: "s3-failed",
        message: `${method} ${bucket}/${call.key ?? ""} at ${endpoint} failed: ${messageOf(caught)}`,
        remedy: REMEDIES[code] ?? "Check the endpoint and its CA, and that the keys may list, read, write and delete.",
      });
    });
  }
}

function urlOf({ endpoint, bucket, virtualHost }: S3Bucket, { key = "", query = {} }: Call): URL {
  const url = new URL(endpoint);
  if (virtualHost) url.hostname = `${bucket}.${url.hostname}`;
  url.pathname = `/${[...(virtualHost ? [] : [bucket]), ...key.split("/")].map(encode).join("/")}`;
  // The signature wants the parameters in order.
  url.search = Object.keys(query)
    .sort()
    .map((name) => `${name}=${encode(query[name] ?? "")}`)
    .join("&");
  return url;
}

/** The headers of AWS's Signature Version 4. The URL's path and query must be in their canonical form. */
export function signedHeaders(
  { method, url, digest, at }: { method: string; url: URL; digest: string; at: Date },
  { region, accessKey, secretKey }: Pick<S3Bucket, "region" | "accessKey" | "secretKey">,
): Record<string, string> {
  const time = at.toISOString().replace(/[-:]|\.\d+/g, "");
  const headers = { "x-amz-content-sha256": digest, "x-amz-date": time };
  const covered = Object.entries({ host: url.host, ...headers });
  const names = covered.map(([name]) => name).join(";");
  const lines = covered.map(([name, value]) => `${name}:${value}\n`).join("");
  const request = [method, url.pathname, url.search.slice(1), lines, names, digest].join("\n");
  const scope = [time.slice(0, 8), region, "s3", "aws4_request"];
  const text = ["AWS4-HMAC-SHA256", time, scope.join("/"), sha256(request)].join("\n");
  const signature = [...scope, text]
    .reduce((key, part) => createHmac("sha256", key).update(part).digest(), Buffer.from(`AWS4${secretKey}`))
    .toString("hex");
  const credential = [accessKey, ...scope].join("/");
  return {
    ...headers,
    authorization: `AWS4-HMAC-SHA256 Credential=${credential}, SignedHeaders=${names}, Signature=${signature}`,
  };
}

function encode(text: string): string {
  return encodeURIComponent(text).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);
}

function sha256(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}

/** The texts of the elements of one name, none of which has children in S3's answers. */
function textsOf(xml: string, element: string): string[] {
  return [...xml.matchAll(new RegExp(`<${element}>([^<]*)</${element}>`, "g"))].map(([, text = ""]) =>
    text.replace(/&(\w+);/g, (entity, name: string) => ENTITIES[name] ?? entity),
  );
}
