import { messageOf, systemCode } from "../errors.ts";

export interface FailureInit {
  readonly transient: boolean;
  readonly status?: number;
  readonly retryAfterMs?: number;
  /** No connection could be made at all. */
  readonly unreachable?: boolean;
  readonly cause?: unknown;
}

const UNREACHABLE = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|ENETUNREACH|UND_ERR_CONNECT_TIMEOUT)$/;
const LASTING = /CERT|SELF_SIGNED|UNABLE_TO_|^ERR_(SSL|TLS|OSSL)_|^UND_ERR_INVALID_ARG$/;
const STALLED = /^UND_ERR_(HEADERS|BODY)_TIMEOUT$/;

/** One request that failed on the far side or on the way. Callers turn it into a KkError once retries are spent. */
export class HttpFailure extends Error {
  override readonly name = "HttpFailure";
  readonly transient: boolean;
  readonly status: number | undefined;
  readonly retryAfterMs: number | undefined;
  readonly unreachable: boolean;

  constructor(message: string, { transient, status, retryAfterMs, unreachable = false, cause }: FailureInit) {
    super(message, { cause });
    this.transient = transient;
    this.status = status;
    this.retryAfterMs = retryAfterMs;
    this.unreachable = unreachable;
  }
}

/** A URL for messages, without its login and its query, either of which can be a secret. */
export function displayUrl(url: URL): string {
  return url.origin + url.pathname;
}

export function networkFailure(method: string, url: URL, proxy: URL | undefined, cause: unknown): HttpFailure {
  const code = systemCode(cause) ?? "";
  const reason = STALLED.test(code) ? "the server stopped answering" : messageOf(cause).trim() || code;
  const via = proxy ? ` through the proxy ${proxy.host}` : "";
  return new HttpFailure(`${method} ${displayUrl(url)}${via}: ${reason}`, {
    transient: !LASTING.test(code),
    unreachable: UNREACHABLE.test(code),
    cause,
  });
}

export function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501 && status !== 505);
}

/** The wait in milliseconds that a `Retry-After` header asks for, as a number of seconds or as a date. */
export function parseRetryAfter(value: string | undefined): number | undefined {
  if (value === undefined) return undefined;
  const milliseconds = /^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now();
  return Number.isNaN(milliseconds) ? undefined : Math.max(0, milliseconds);
}
