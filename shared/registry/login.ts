import type { RegistryEndpoint } from "../gen/kkctl/v1/registry_pb.ts";
import { displayUrl, HttpFailure } from "../http/failure.ts";
import { basicLogin, type HttpClient, type HttpResponse } from "../http/http-client.ts";
import { parseObject } from "../json.ts";
import { hasLogin } from "./model.ts";

export interface Challenge {
  /** The token service. Absent if the registry takes the login itself. */
  readonly realm?: URL;
  readonly service?: string;
  readonly scopes: readonly string[];
}

interface Token {
  readonly authorization: string;
  readonly expiresAt: number;
}

export const MOST_TOKEN_BYTES = 1024 * 1024;
const USUAL_LIFETIME_SECONDS = 60;

export const EXPOSED_LOGIN_REMEDY =
  "Correct the registry's external URL, so that it names its token service and its storage with https://.";

/** Reads `WWW-Authenticate`. A quoted value may hold commas, as a scope with two actions does. */
export function parseChallenge(header = ""): Challenge | undefined {
  const bearer = /(?:^|,\s*)bearer\s+(.*)$/i.exec(header)?.[1];
  if (bearer === undefined) return /(^|,\s*)basic\b/i.test(header) ? { scopes: [] } : undefined;
  const pairs = [...bearer.matchAll(/(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))/g)];
  const parameter = (name: string): string | undefined => {
    const [, , quoted, bare] = pairs.find(([, key]) => key?.toLowerCase() === name) ?? [];
    return quoted?.replace(/\\(.)/g, "$1") ?? bare;
  };
  const realm = URL.parse(parameter("realm") ?? "");
  if (!realm || !/^https?:$/.test(realm.protocol)) return undefined;
  return { realm, service: parameter("service"), scopes: parameter("scope")?.split(" ").filter(Boolean) ?? [] };
}

/** Whether the token service that a registry names would get in clear a login that the plan has under TLS. */
export function exposesLogin(endpoint: RegistryEndpoint, realm: URL): boolean {
  return hasLogin(endpoint) && !endpoint.plainHttp && realm.protocol !== "https:";
}

/** Turns an endpoint's login into `Authorization` values, and keeps tokens until they are about to expire. */
export class Logins {
  readonly #endpoint: RegistryEndpoint;
  readonly #http: HttpClient;
  readonly #tokens = new Map<string, Promise<Token>>();

  constructor(endpoint: RegistryEndpoint, http: HttpClient) {
    this.#endpoint = endpoint;
    this.#http = http;
  }

  /**
   * The `Authorization` value for a challenge, if there is one. The token that was `refused` is never given again from
   * the cache.
   */
  async answer(
    challenge: Challenge,
    scopes: readonly string[],
    { signal, refused }: { readonly signal?: AbortSignal; readonly refused?: string },
  ): Promise<string | undefined> {
    const { realm, service } = challenge;
    if (!realm) return this.#basic();
    if (exposesLogin(this.#endpoint, realm)) {
      const message = `the login was not sent to the token service ${displayUrl(realm)}, which is in plain HTTP`;
      throw new LoginWithheld(message, { transient: false });
    }
    const key = scopes.join(" ");
    const kept = this.#tokens.get(key);
    const token = kept && (await kept.catch(() => undefined));
    if (token && token.authorization !== refused && token.expiresAt > Date.now()) return token.authorization;
    // Another request may have asked for a new one during the wait.
    const newer = this.#tokens.get(key);
    const asked = [...new Set([...scopes, ...challenge.scopes])];
    const fresh = newer && newer !== kept ? newer : this.#fetch(realm, service, asked, signal);
    this.#tokens.set(key, fresh);
    return (await fresh).authorization;
  }

  #basic(): string | undefined {
    const { username, password } = this.#endpoint;
    return username ? basicLogin(username, password) : undefined;
  }

  async #fetch(realm: URL, service: string | undefined, scopes: string[], signal?: AbortSignal): Promise<Token> {
    const response = await this.#ask(realm, service, scopes, signal);
    if (response.status !== 200) {
      // The answer's text is left out: a token service may repeat what it was sent.
      const { status, transient, retryAfterMs } = await response.failure();
      throw new HttpFailure(`the token service ${displayUrl(realm)} answered ${status}`, {
        status,
        transient,
        retryAfterMs,
      });
    }
    const answer = parseObject((await response.bytes(MOST_TOKEN_BYTES)).toString());
    const token = answer.token || answer.access_token;
    if (typeof token !== "string") {
      throw new HttpFailure(`the token service ${displayUrl(realm)} gave no token`, { transient: true });
    }
    const seconds = Number(answer.expires_in) || USUAL_LIFETIME_SECONDS;
    return { authorization: `Bearer ${token}`, expiresAt: Date.now() + seconds * 1000 * 0.8 };
  }

  #ask(realm: URL, service: string | undefined, scopes: string[], signal?: AbortSignal): Promise<HttpResponse> {
    const { identityToken } = this.#endpoint;
    if (identityToken) {
      const fields = { grant_type: "refresh_token", refresh_token: identityToken, client_id: "kkctl" };
      const body = new URLSearchParams({ ...fields, service: service ?? "", scope: scopes.join(" ") }).toString();
      const headers = { "content-type": "application/x-www-form-urlencoded" };
      return this.#http.send(realm, { method: "POST", headers, body, signal });
    }
    const url = new URL(realm);
    if (service) url.searchParams.set("service", service);
    for (const scope of scopes) url.searchParams.append("scope", scope);
    const authorization = this.#basic();
    return this.#http.send(url, { headers: authorization ? { authorization } : {}, signal });
  }
}

export class LoginWithheld extends HttpFailure {}
