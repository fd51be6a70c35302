import { setTimeout as sleep } from "node:timers/promises";
import { systemCode } from "../../shared/errors.ts";
import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { displayUrl, HttpFailure, isTransientStatus, parseRetryAfter } from "../../shared/http/failure.ts";
import { basicLogin, type HttpRequest, type HttpResponse, redirectOf } from "../../shared/http/http-client.ts";
import { parseObject } from "../../shared/json.ts";
import { faultOfAnswer, faultOfError } from "../../shared/registry/causes.ts";
import { type Challenge, exposesLogin, MOST_TOKEN_BYTES, parseChallenge } from "../../shared/registry/login.ts";
import { hasLogin, originOf } from "../../shared/registry/model.ts";
import type { Connection } from "./connections.ts";
import { asFault, ProbeFault } from "./fault.ts";

/** containerd makes as many attempts, and follows as many redirects. */
const ATTEMPTS = 5;
const MOST_REDIRECTS = 9;
const HANG_UPS = ["UND_ERR_SOCKET", "ECONNRESET", "EPIPE"];
const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 2000;
/** What token services answer when they do not know OAuth's form. */
const NO_OAUTH = [400, 401, 404, 405];

/** What the sessions of one probe share. */
export interface SessionOptions {
  /** Gives the host with the login that containerd has for it, if any. */
  loginFor(authority: string): RegistryEndpoint;
  /** Docker asks for a token with a GET, and for the one repository alone. */
  readonly asDocker?: boolean;
  readonly signal: AbortSignal;
  /** The time at which to give up on a host that keeps sending, and never ends. */
  readonly deadline: number;
}

/** The Authorization headers, by origin. */
type Authorizations = ReadonlyMap<string, Promise<string | undefined>>;

/**
 * What one pull asks of one host, with containerd's way of following redirects and of logging in. Where containerd
 * would give the login away, this does not, and says so.
 */
export class Session {
  readonly endpoint: RegistryEndpoint;
  /** A redirect was met on which containerd takes the login along to another server. */
  passesLoginOn = false;
  readonly #connection: Connection;
  readonly #options: SessionOptions;
  readonly #scopes: readonly string[];
  readonly #authorizations = new Map<string, Promise<string | undefined>>();
  /** The fault of a host that cannot be reached. Waiting for it again would only add up time-outs. */
  #unreachable: ProbeFault | undefined;
  #isBusy = false;

  constructor(connection: Connection, repository: string | undefined, options: SessionOptions) {
    this.endpoint = connection.endpoint;
    this.#connection = connection;
    this.#options = options;
    this.#scopes = repository ? [`repository:${repository}:pull`] : [];
  }

  requireTime(): void {
    if (Date.now() < this.#options.deadline) return;
    throw new ProbeFault("registry-timeout", "it is too slow", { endsPull: true });
  }

  /** Gives an answer that containerd takes for a success. It asks again while a server is busy. */
  async ask(url: URL, request: HttpRequest = {}): Promise<HttpResponse> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.#authorised(url, request);
      } catch (caught) {
        const { status = 0, retryAfterMs = 0 } = asFault(caught).fault;
        if (!isTransientStatus(status)) throw caught;
        this.#isBusy ||= tries === ATTEMPTS;
        if (this.#isBusy) throw caught;
        const waitMs = Math.min(Math.max(retryAfterMs, FIRST_WAIT_MS * 2 ** (tries - 1)), LONGEST_WAIT_MS);
        await sleep(waitMs, undefined, { signal: this.#options.signal });
      }
    }
  }

  async #authorised(url: URL, request: HttpRequest): Promise<HttpResponse> {
    const unreachable = this.#unreachable ?? (await this.#connection.unresolved());
    if (unreachable) throw unreachable;
    const renewed = new Set<string>();
    for (let tries = 1; ; tries++) {
      const sent = new Map(this.#authorizations);
      const response = await this.#follow(url, request, sent, hasLogin(this.endpoint));
      if (response.status >= 200 && response.status < 300) return response;
      const fault = await this.#faultOf(response, request);
      const { origin } = response.url;
      const challenge = challengeOf(response);
      if (!challenge || tries > ATTEMPTS) throw fault;
      // A host that turns a token away may ask for the login itself, as Harbor does, and containerd then gives it.
      const fallsBack =
        !challenge.realm && hasLogin(this.#loginAt(response.url)) && (await sent.get(origin))?.startsWith("Bearer ");
      // Another request of this pull may have answered it meanwhile.
      if (this.#authorizations.get(origin) !== sent.get(origin)) continue;
      if (sent.has(origin) && !fallsBack) {
        // A token is renewed once, and only if the host says what was wrong with it.
        if (renewed.has(origin) || !/\berror=/.test(response.header("www-authenticate") ?? "")) throw fault;
        renewed.add(origin);
      }
      const answer = this.#answer(response.url, challenge, request.stallMs);
      this.#authorizations.set(origin, answer);
      const given = await answer.catch((caught: unknown) => {
        this.#authorizations.delete(origin);
        throw caught;
      });
      if (given === undefined) throw fault;
    }
  }

  /** A host that the pull was redirected to is answered with its own login, or with none. */
  async #answer(asker: URL, challenge: Challenge, stallMs: number | undefined): Promise<string | undefined> {
    const login = this.#loginAt(asker);
    const { realm } = challenge;
    if (hasLogin(login) && !login.plainHttp && asker.protocol === "http:" && !realm) {
      throw exposed(`it redirects to ${asker.origin}, which asks for the login in plain HTTP`);
    }
    if (!realm) return login.username && login.password ? basicLogin(login.username, login.password) : undefined;
    if (exposesLogin(login, realm)) {
      throw exposed(`it names the token service ${displayUrl(realm)}, which is in plain HTTP`);
    }
    // containerd sorts them, and what Harbor grants depends on their order.
    const { asDocker } = this.#options;
    const scopes = [...new Set([...this.#scopes, ...(asDocker ? [] : challenge.scopes)])].sort();
    const byPost = asDocker ? login.identityToken !== "" : hasLogin(login);
    const token = await fetchToken({ ...challenge, realm, scopes, byPost }, login, (url, request, authorization) => {
      const own = new Map([[url.origin, Promise.resolve(authorization)]]);
      return this.#follow(url, { ...request, stallMs }, own, hasLogin(login));
    });
    return `Bearer ${token}`;
  }

  #loginAt({ host, origin }: URL): RegistryEndpoint {
    const own = new URL(originOf(this.endpoint));
    return origin === own.origin || host === own.host ? this.endpoint : this.#options.loginFor(host);
  }

  /** `isSecret` is whether the first origin's authorization, or the body, stands for a login. */
  async #follow(first: URL, asked: HttpRequest, known: Authorizations, isSecret: boolean): Promise<HttpResponse> {
    let [url, request] = [first, asked];
    let passedOn = false;
    for (let hop = 0; hop <= MOST_REDIRECTS; hop++) {
      const authorization = await known.get(url.origin);
      const headers = { ...request.headers, ...(authorization && { authorization }) };
      const response = await this.#send(url, { ...request, headers });
      const next = redirectOf(response);
      if (!next && !(passedOn && response.status === 401 && !hasLogin(this.#loginAt(url)))) return response;
      await response.discard();
      if (!next) throw exposed(`it redirects to ${url.origin}, which asks for the login too`);
      if (response.status < 307 && request.body !== undefined) request = { stallMs: request.stallMs };
      const leaves = isSecret && next.origin !== first.origin;
      if (leaves && request.body !== undefined) throw exposed(`its token service sends the login on to ${next.origin}`);
      // Go keeps the header for the same host name and for those below it, whatever the scheme and the port.
      const isSameDomain = `.${next.hostname}`.endsWith(`.${first.hostname}`);
      passedOn = leaves && isSameDomain && (await known.get(first.origin)) !== undefined;
      this.passesLoginOn ||= passedOn;
      if (passedOn && first.protocol === "https:" && next.protocol === "http:") {
        throw exposed(`it redirects to ${next.origin}, which is in plain HTTP`);
      }
      if (!/^https?:$/.test(next.protocol))
        throw new ProbeFault("registry-bad-answer", `it redirects to ${next.protocol}`);
      url = next;
    }
    throw new ProbeFault("registry-bad-answer", "too many redirects");
  }

  async #send(url: URL, request: HttpRequest): Promise<HttpResponse> {
    this.requireTime();
    try {
      return await this.#connection.http.sendOnce(url, { ...request, signal: this.#options.signal });
    } catch (caught) {
      if (!(caught instanceof HttpFailure)) throw caught;
      const { cause, detail } = faultOfError(caught, this.#connection.proxyTo(url));
      const silent = systemCode(caught.cause) === "UND_ERR_HEADERS_TIMEOUT";
      const odd = cause === "registry-bad-answer";
      const hungUp = HANG_UPS.includes(systemCode(caught.cause) ?? "");
      const fault = new ProbeFault(cause, this.#placed(url, silent ? "it does not answer" : detail), {
        odd,
        silent,
        hungUp,
      });
      if (!odd && this.#isOwn(url)) this.#unreachable = fault;
      throw fault;
    }
  }

  async #faultOf(response: HttpResponse, { method, stallMs }: HttpRequest): Promise<ProbeFault> {
    const { status, url, header } = response;
    const textOf = async (answer: HttpResponse): Promise<string> => String(await answer.bytes(16_384).catch(() => ""));
    let text = await textOf(response);
    // A server that wants TLS or a client certificate says so only in the body, which HEAD does not get.
    if (status === 400 && method === "HEAD") {
      text = await this.#connection.http
        .sendOnce(url, { stallMs, signal: this.#options.signal })
        .then(textOf, () => "");
    }
    const fromRegistry = header("docker-distribution-api-version") !== undefined || "errors" in parseObject(text);
    const { cause, detail } = faultOfAnswer({
      status,
      text,
      hasLogin: hasLogin(this.#loginAt(url)),
      withToken: /^bearer/i.test(header("www-authenticate") ?? ""),
      // Inside a tunnel, only the far end can answer.
      proxy: fromRegistry || url.protocol === "https:" ? undefined : this.#connection.proxyTo(url),
    });
    const retryAfterMs = parseRetryAfter(header("retry-after"));
    const takesTokens = challengeOf(response)?.realm !== undefined;
    return new ProbeFault(cause, this.#placed(url, detail), { status, retryAfterMs, takesTokens, odd: status < 400 });
  }

  #isOwn(url: URL): boolean {
    return url.origin === new URL(originOf(this.endpoint)).origin;
  }

  #placed(url: URL, detail: string): string {
    return this.#isOwn(url) ? detail : `it sends the pull on to ${url.origin}${detail && `: ${detail}`}`;
  }
}

function exposed(detail: string): ProbeFault {
  return new ProbeFault("registry-login-exposed", detail, { endsPull: true });
}

/** containerd reads one challenge from each line, and prefers a token. */
function challengeOf({ status, headerLines }: HttpResponse): Challenge | undefined {
  const lines = status === 401 ? headerLines("www-authenticate") : [];
  const bearer = lines.find((line) => /^bearer\b/i.test(line));
  if (bearer) return parseChallenge(bearer);
  return lines.some((line) => /^basic\b/i.test(line)) ? { scopes: [] } : undefined;
}

type Send = (url: URL, request: HttpRequest, authorization?: string) => Promise<HttpResponse>;

/** Asks for a token: with `byPost` first by OAuth's POST, and then by the older GET. */
async function fetchToken(
  { realm, service = "", scopes, byPost }: Challenge & { readonly realm: URL; readonly byPost: boolean },
  login: RegistryEndpoint,
  send: Send,
): Promise<string> {
  const { username, password, identityToken } = login;
  const subject = `the token service ${displayUrl(realm)}`;
  const read = async (response: HttpResponse, names: readonly string[]): Promise<string> => {
    // The answer's text is never quoted: a token service may repeat what it was sent.
    const answer = parseObject(String(await response.bytes(MOST_TOKEN_BYTES).catch(() => "")));
    if (response.status >= 400) throw refusalOf(subject, response, login);
    const token = names.map((name) => answer[name]).find((value) => typeof value === "string" && value !== "");
    const { expires_in: lifetime, issued_at: issued } = answer;
    const isWellFormed =
      Number.isInteger(lifetime ?? 0) && (issued == null || /^\d{4}-\d\d-\d\dT/.test(String(issued)));
    if (token && isWellFormed) return String(token);
    const lack = token ? "an expires_in or issued_at that containerd cannot read" : `no ${names.at(-1)}`;
    throw new ProbeFault("registry-bad-answer", `${subject} gave ${lack}`, { odd: true });
  };

  if (byPost) {
    const form = new URLSearchParams(
      username
        ? { grant_type: "password", username, password }
        : { grant_type: "refresh_token", refresh_token: identityToken },
    );
    for (const [name, value] of Object.entries({ service, client_id: "kkctl", scope: scopes.join(" ") }))
      if (value) form.set(name, value);
    const headers = { "content-type": "application/x-www-form-urlencoded" };
    const response = await send(realm, { method: "POST", headers, body: form.toString() });
    if (!username || !NO_OAUTH.includes(response.status)) return read(response, ["access_token"]);
    await response.discard();
  }
  const url = new URL(realm);
  if (service) url.searchParams.append("service", service);
  for (const scope of scopes) url.searchParams.append("scope", scope);
  return read(await send(url, {}, username ? basicLogin(username, password) : undefined), ["access_token", "token"]);
}

function refusalOf(subject: string, { status, header }: HttpResponse, login: RegistryEndpoint): ProbeFault {
  const { cause } = faultOfAnswer({ status, text: "", hasLogin: hasLogin(login), withToken: false });
  const rejected = hasLogin(login) && [400, 401, 403].includes(status);
  return new ProbeFault(
    rejected ? "registry-login-rejected" : cause === "image-not-found" ? "registry-bad-answer" : cause,
    `${subject} answered ${status}`,
    { status, retryAfterMs: parseRetryAfter(header("retry-after")), fromTokenService: true },
  );
}
