import { isIP } from "node:net";
import type { Readable } from "node:stream";
import { type ConnectionOptions, checkServerIdentity, rootCertificates } from "node:tls";
import type * as Undici from "undici";
import type { Dispatcher } from "undici";
import { KkError } from "../errors.ts";
import { PRODUCT_VERSION } from "../product.ts";
import { displayUrl, HttpFailure, isTransientStatus, networkFailure, parseRetryAfter } from "./failure.ts";

/** How to reach one origin. */
export interface Route {
  /** An address to dial in place of the name, with no proxy. The certificate is still checked against the name. */
  readonly address?: string;
  readonly proxy?: URL;
  /** A CA certificate as PEM, which is trusted besides the usual roots. */
  readonly ca?: string;
  readonly clientCert?: string;
  readonly clientKey?: string;
  readonly skipVerify?: boolean;
  /** Overrides of how the connection is made. */
  readonly connect?: Pick<ConnectionOptions, "timeout" | "secureContext" | "checkServerIdentity">;
}

export interface HttpRequest {
  readonly method?: Dispatcher.HttpMethod;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | Uint8Array | Readable;
  readonly signal?: AbortSignal;
  /** How long the server may be silent, in place of the client's own limit. */
  readonly stallMs?: number;
}

/** A server's answer. To free the connection, read `body`, or call `bytes`, `discard` or `failure`. */
export interface HttpResponse {
  /** The URL that answered, after any redirects. */
  readonly url: URL;
  readonly status: number;
  readonly body: AsyncIterable<Uint8Array>;
  header(name: string): string | undefined;
  /** Each line of a header that may come more than once. */
  headerLines(name: string): string[];
  bytes(limit: number): Promise<Buffer>;
  discard(): Promise<void>;
  /** Makes the error for a status that the caller did not want. */
  failure(): Promise<HttpFailure>;
}

export interface HttpOptions {
  readonly route: (url: URL) => Route;
  /** How long a server may be silent. */
  readonly stallMs?: number;
}

const MOST_REDIRECTS = 10;
const CONNECT_MS = 15_000;

export class HttpClient {
  readonly #options: Required<HttpOptions>;
  readonly #origins = new Map<string, { readonly dispatcher: Dispatcher; readonly proxy?: URL }>();

  constructor({ route, stallMs = 60_000 }: HttpOptions) {
    this.#options = { route, stallMs };
  }

  /**
   * One attempt, which throws HttpFailure if no answer comes. It follows redirects unless the body is a stream,
   * and `authorization` goes to the first origin only.
   */
  async send(url: URL, request: HttpRequest = {}): Promise<HttpResponse> {
    const { method = "GET", headers = {}, body } = request;
    const { authorization = basicLoginOf(url), ...plain } = headers;
    const replayable = body === undefined || typeof body === "string" || body instanceof Uint8Array;
    let target = url;
    for (let hop = 0; hop <= MOST_REDIRECTS; hop++) {
      const login: Record<string, string> = authorization && target.origin === url.origin ? { authorization } : {};
      const response = await this.sendOnce(target, { ...request, headers: { ...plain, ...login } });
      const next = redirectOf(response);
      // A body can hold a secret too, as a token request's does.
      if (!next || !replayable || (body !== undefined && next.origin !== url.origin)) return response;
      await response.discard();
      target = next;
    }
    throw new HttpFailure(`${method} ${displayUrl(url)}: too many redirects`, { transient: false });
  }

  async close(): Promise<void> {
    await Promise.all([...this.#origins.values()].map(({ dispatcher }) => dispatcher.destroy()));
    this.#origins.clear();
  }

  /** As `send`, but a redirect is the answer. */
  async sendOnce(url: URL, asked: HttpRequest): Promise<HttpResponse> {
    const { method = "GET", headers, body, signal, stallMs = this.#options.stallMs } = asked;
    const undici = await import("undici"); // slow to load, and many commands send nothing
    const { dispatcher, proxy } = this.#originOf(url, undici);
    const explain = (caught: unknown): unknown => {
      if (signal?.aborted) return signal.reason;
      return caught instanceof KkError ? caught : networkFailure(method, url, proxy, caught);
    };
    try {
      const answer = await undici.request(url.origin + url.pathname + url.search, {
        dispatcher,
        method,
        body,
        signal,
        headers: { "user-agent": `kkctl/${PRODUCT_VERSION}`, ...headers },
        // A registry may hash or move a whole upload before it answers.
        headersTimeout: method === "PUT" ? 10 * stallMs : stallMs,
        bodyTimeout: stallMs,
      });
      return responseOf(method, url, answer, explain);
    } catch (caught) {
      throw explain(caught);
    }
  }

  #originOf(url: URL, undici: typeof Undici): { readonly dispatcher: Dispatcher; readonly proxy?: URL } {
    let origin = this.#origins.get(url.origin);
    if (!origin) {
      const route = this.#options.route(url);
      const proxy = route.address ? undefined : route.proxy;
      origin = { dispatcher: dispatcherFor({ ...route, proxy }, url.hostname.replace(/^\[|\]$/g, ""), undici), proxy };
      this.#origins.set(url.origin, origin);
    }
    return origin;
  }
}

/** Where an answer sends the request on to, if it does. */
export function redirectOf({ status, url, header }: HttpResponse): URL | undefined {
  const location = [301, 302, 303, 307, 308].includes(status) && header("location");
  return (location && URL.parse(location, url.href)) || undefined;
}

export function basicLogin(username: string, password: string): string {
  return `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}`;
}

function basicLoginOf({ username, password }: URL): string | undefined {
  return username ? basicLogin(decodeURIComponent(username), decodeURIComponent(password)) : undefined;
}

function dispatcherFor(
  { address, proxy, ca, clientCert, clientKey, skipVerify, connect: overrides }: Route,
  host: string,
  { Agent, buildConnector, ProxyAgent }: typeof Undici,
): Dispatcher {
  const tls = {
    ...(ca ? { ca: [...rootCertificates, ca] } : {}),
    ...(skipVerify ? { rejectUnauthorized: false } : {}),
    cert: clientCert,
    key: clientKey,
    timeout: CONNECT_MS,
    ...overrides,
  };
  if (proxy) {
    return new ProxyAgent({ uri: proxy.href, proxyTunnel: false, requestTls: tls, proxyTls: { timeout: tls.timeout } });
  }
  if (!address) return new Agent({ connect: buildConnector(tls) });
  // An IP address cannot be a TLS server name, so the certificate would be checked against the one that is dialled.
  const connect = buildConnector({ checkServerIdentity: (_, peer) => checkServerIdentity(host, peer), ...tls });
  return new Agent({
    connect: (options, done): void => {
      const name = isIP(options.hostname) ? {} : { servername: options.hostname };
      connect({ ...options, ...name, hostname: address }, done);
    },
  });
}

function responseOf(
  method: string,
  url: URL,
  { statusCode: status, headers, body: stream }: Dispatcher.ResponseData,
  explain: (caught: unknown) => unknown,
): HttpResponse {
  stream.on("error", () => {}); // it can break before anyone reads it; the reader still gets the error
  const headerLines = (name: string): string[] => [headers[name] ?? []].flat();
  const header = (name: string): string | undefined => (name in headers ? headerLines(name).join(", ") : undefined);
  async function* body(): AsyncIterable<Uint8Array> {
    try {
      yield* stream;
    } catch (caught) {
      // A stream that breaks keeps back what had arrived, and whoever resumes needs that.
      for (let rest = stream.read(); rest !== null; rest = stream.read()) yield rest;
      throw explain(caught);
    }
  }
  async function bytes(limit: number): Promise<Buffer> {
    const chunks: Uint8Array[] = [];
    let size = 0;
    for await (const chunk of body()) {
      size += chunk.length;
      if (size > limit) throw new HttpFailure(`${displayUrl(url)} is over ${limit} bytes`, { transient: false });
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  }
  async function failure(): Promise<HttpFailure> {
    const text = (await bytes(16_384).catch(() => "")).toString().replace(/\s+/g, " ").trim();
    const detail = text === "" || text.startsWith("<") ? "" : `: ${text.slice(0, 300)}`;
    return new HttpFailure(`${method} ${displayUrl(url)}: the server answered ${status}${detail}`, {
      status,
      transient: isTransientStatus(status),
      retryAfterMs: parseRetryAfter(header("retry-after")),
    });
  }
  const discard = (): Promise<void> => stream.dump().catch(() => {});
  return { url, status, body: body(), header, headerLines, bytes, discard, failure };
}
