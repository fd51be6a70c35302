import { messageOf, systemCode } from "../errors.ts";
import { HttpFailure } from "../http/failure.ts";

/** Why a host did not serve an image. Each is also an error code. */
export type Cause =
  | "registry-unresolved"
  | "registry-refused"
  | "registry-no-route"
  | "registry-timeout"
  | "registry-is-http"
  | "registry-is-https"
  | "registry-unknown-ca"
  | "registry-wrong-name"
  | "registry-certificate-expired"
  | "registry-client-certificate"
  | "registry-login-needed"
  | "registry-login-rejected"
  | "registry-login-exposed"
  | "registry-denied"
  | "registry-rate-limited"
  | "registry-proxy"
  | "registry-bad-answer"
  | "image-not-found"
  | "image-no-platform";

export interface Fault {
  readonly cause: Cause;
  /** The system's or the server's own words. */
  readonly detail: string;
}

const TLS_CAUSES: readonly (readonly [RegExp, Cause])[] = [
  [/WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG|wrong version number|packet length too long/, "registry-is-http"],
  [/ALTNAME_INVALID/, "registry-wrong-name"],
  [/CERT_HAS_EXPIRED|CERT_NOT_YET_VALID/, "registry-certificate-expired"],
  [/ALERT_(CERTIFICATE_\w+|BAD_CERTIFICATE|UNKNOWN_CA)/, "registry-client-certificate"],
  [/SELF_SIGNED|UNABLE_TO_(GET|VERIFY)|CERT_(SIGNATURE_FAILURE|UNTRUSTED)|INVALID_CA/, "registry-unknown-ca"],
];

const NETWORK_CAUSES: readonly (readonly [RegExp, Cause])[] = [
  [/ENOTFOUND|EAI_/, "registry-unresolved"],
  [/ECONNREFUSED/, "registry-refused"],
  [/E(HOST|NET)UNREACH|EADDRNOTAVAIL/, "registry-no-route"],
  [/TIMEOUT|TIMEDOUT/, "registry-timeout"],
];

export interface Answer {
  readonly status: number;
  readonly text: string;
  readonly hasLogin: boolean;
  /** The login was exchanged for a token, so a refusal is about the repository and not about the login. */
  readonly withToken: boolean;
  /** The proxy that may have answered in the registry's place. */
  readonly proxy?: URL;
}

/** The fault of a request that got no answer. Through a proxy, all that comes before TLS is the proxy's doing. */
export function faultOfError(caught: unknown, proxy: URL | undefined): Fault {
  const root = caught instanceof HttpFailure && caught.cause ? caught.cause : caught;
  const first: unknown = root instanceof AggregateError ? root.errors[0] : root;
  const signs = `${systemCode(root)} ${systemCode(first)} ${messageOf(first)}`;
  const match = (table: typeof TLS_CAUSES): Cause | undefined => table.find(([pattern]) => pattern.test(signs))?.[1];
  // OpenSSL's messages are mostly source positions; `reason` is the part for people.
  const reason = first instanceof Error && "library" in first && "reason" in first ? String(first.reason) : undefined;
  const detail = reason ?? messageOf(first).trim();
  const tls = match(TLS_CAUSES);
  if (tls) return { cause: tls, detail: tls === "registry-is-http" ? "" : detail };
  if (proxy) return { cause: "registry-proxy", detail: `${proxy.host}: ${detail}` };
  return { cause: match(NETWORK_CAUSES) ?? "registry-bad-answer", detail };
}

export function faultOfAnswer({ status, text, hasLogin, withToken, proxy }: Answer): Fault {
  const detail = `HTTP ${status}`;
  if (proxy && (status === 403 || status === 407 || status >= 500)) {
    return { cause: "registry-proxy", detail: `${proxy.host}: ${detail}` };
  }
  if (status === 401 || status === 403) {
    if (!hasLogin) return { cause: status === 401 ? "registry-login-needed" : "registry-denied", detail };
    return { cause: status === 401 && !withToken ? "registry-login-rejected" : "registry-denied", detail };
  }
  if (status === 404) return { cause: "image-not-found", detail };
  if (status === 429) return { cause: "registry-rate-limited", detail };
  if (status === 400 && /HTTPS/.test(text)) return { cause: "registry-is-https", detail };
  if (status === 400 && /SSL certificate/.test(text)) return { cause: "registry-client-certificate", detail };
  return { cause: "registry-bad-answer", detail };
}
