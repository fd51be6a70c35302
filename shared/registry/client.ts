import type { RegistryEndpoint, RegistryNetwork } from "../gen/kkctl/v1/registry_pb.ts";
import { HttpFailure } from "../http/failure.ts";
import { HttpClient, type HttpRequest, type HttpResponse, type Route } from "../http/http-client.ts";
import { type ProxySettings, proxyFor } from "../http/proxy.ts";
import { type Challenge, Logins, parseChallenge } from "./login.ts";
import { apiRootOf, originOf } from "./model.ts";

export interface RegistryRequest extends HttpRequest {
  /** What follows the repository, such as `manifests/1.0`; or a URL that the registry gave. */
  readonly path: string | URL;
  /** Asks for the right to push as well. */
  readonly push?: boolean;
  /** Further repositories to ask the right to pull from, as a mount needs. */
  readonly alsoPull?: readonly string[];
}

export interface RegistryClientOptions {
  readonly addresses?: Readonly<Record<string, string>>;
  readonly proxy?: ProxySettings;
  /** Refuses to send anything but GET and HEAD to the registry. */
  readonly readOnly?: boolean;
  readonly stallMs?: number;
  readonly connect?: Route["connect"];
}

export function networkOptions(network: RegistryNetwork): Pick<RegistryClientOptions, "addresses" | "proxy"> {
  const [http, https] = [network.httpProxy, network.httpsProxy].map((text) => (text ? new URL(text) : undefined));
  return { addresses: network.addresses, proxy: http || https ? { http, https, noProxy: network.noProxy } : undefined };
}

/**
 * How to reach a URL for an endpoint. As in containerd, its trust also holds for its token service and its redirects.
 */
export function routeTo(url: URL, endpoint: RegistryEndpoint, options: RegistryClientOptions): Route {
  const { addresses = {}, proxy, connect } = options;
  const { ca, clientCert, clientKey, skipVerify } = endpoint;
  const address = Object.hasOwn(addresses, url.hostname) ? addresses[url.hostname] : undefined;
  return {
    address,
    proxy: address ? undefined : proxy && proxyFor(url, proxy),
    ca,
    clientCert: clientCert || undefined,
    clientKey: clientKey || undefined,
    skipVerify,
    connect,
  };
}

/** Talks to one endpoint. Its login goes to that host and to the token service that it names, and nowhere else. */
export class RegistryClient {
  /** A client with the endpoint's trust and no login, for a registry's other APIs. */
  readonly http: HttpClient;
  readonly endpoint: RegistryEndpoint;
  readonly #options: RegistryClientOptions;
  readonly #logins: Logins;
  #challenge: Challenge | undefined;

  constructor(endpoint: RegistryEndpoint, options: RegistryClientOptions = {}) {
    this.endpoint = endpoint;
    this.#options = options;
    this.http = new HttpClient({ route: (url) => this.routeTo(url), stallMs: options.stallMs });
    this.#logins = new Logins(endpoint, this.http);
  }

  routeTo(url: URL): Route {
    return routeTo(url, this.endpoint, this.#options);
  }

  /** The repository as the registry knows it, with the endpoint's prefix. */
  nameOf(repository: string): string {
    return this.endpoint.prefix ? `${this.endpoint.prefix}/${repository}` : repository;
  }

  /** One attempt, plus one more to answer a challenge if the body can be sent again. */
  async request(repository: string, { path, push, alsoPull = [], ...request }: RegistryRequest): Promise<HttpResponse> {
    const url = typeof path === "string" ? new URL(`${apiRootOf(this.endpoint)}/${repository}/${path}`) : path;
    const scopes = [
      `repository:${this.nameOf(repository)}:${push ? "pull,push" : "pull"}`,
      ...alsoPull.map((other) => `repository:${this.nameOf(other)}:pull`),
    ];
    return this.#send(url, scopes, request);
  }

  /** Asks for the API's root, with the login if the registry wants one. */
  ping(signal?: AbortSignal): Promise<HttpResponse> {
    return this.#send(new URL(`${originOf(this.endpoint)}/v2/`), [], { signal });
  }

  close(): Promise<void> {
    return this.http.close();
  }

  async #send(url: URL, scopes: readonly string[], request: HttpRequest): Promise<HttpResponse> {
    const { method = "GET", body, signal } = request;
    if (this.#options.readOnly && method !== "GET" && method !== "HEAD") {
      throw new HttpFailure(`${method} was not sent to ${url.host}, which is only read`, { transient: false });
    }
    const { origin } = new URL(originOf(this.endpoint));
    if (url.origin !== origin) return this.http.send(url, request);
    const send = (authorization: string | undefined): Promise<HttpResponse> =>
      this.http.send(url, { ...request, headers: { ...request.headers, ...(authorization && { authorization }) } });

    const first = this.#challenge && (await this.#logins.answer(this.#challenge, scopes, { signal }));
    const response = await send(first);
    const challenge = response.status === 401 && parseChallenge(response.header("www-authenticate"));
    if (!challenge || response.url.origin !== origin) return response;
    this.#challenge = { ...challenge, scopes: [] };
    let second: string | undefined;
    try {
      second = await this.#logins.answer(challenge, scopes, { signal, refused: first });
    } catch (caught) {
      await response.discard();
      throw caught;
    }
    const replayable = body === undefined || typeof body === "string" || body instanceof Uint8Array;
    if (second === undefined || second === first || !replayable) return response;
    await response.discard();
    return send(second);
  }
}
