import { HttpFailure } from "../../shared/http/failure.ts";
import type { HttpResponse } from "../../shared/http/http-client.ts";
import { withRetries } from "../../shared/http/retry.ts";
import type { RegistryClient, RegistryRequest } from "../../shared/registry/client.ts";
import { MANIFEST_TYPES } from "../../shared/registry/manifests.ts";
import type { Session } from "../session.ts";

const TOKEN_TRIES = 4;

/** One repository of a registry. */
export class Repository {
  readonly client: RegistryClient;
  readonly name: string;
  readonly #session: Session;
  readonly #push: boolean;

  constructor(client: RegistryClient, name: string, session: Session, push = false) {
    this.client = client;
    this.name = name;
    this.#session = session;
    this.#push = push;
  }

  /** Sends one request. A refused token may have been damaged on its way here, so a few more tokens are tried. */
  async send(path: string | URL, request: Omit<RegistryRequest, "path"> = {}): Promise<HttpResponse> {
    const accept: Record<string, string> = String(path).startsWith("manifests/")
      ? { accept: MANIFEST_TYPES.join(", ") }
      : {};
    const full = { ...request, path, push: this.#push, signal: this.#session.signal };
    for (let tries = 1; ; tries++) {
      const response = await this.client.request(this.name, { ...full, headers: { ...accept, ...request.headers } });
      const tokenRefused = response.status === 401 && /^bearer/i.test(response.header("www-authenticate") ?? "");
      if (!tokenRefused || request.body !== undefined || tries === TOKEN_TRIES) return response;
      await response.discard();
    }
  }

  /** Asks once for the headers of a blob or manifest. It gives undefined if the repository lacks it. */
  async head(path: string): Promise<HttpResponse | undefined> {
    const response = await this.send(path, { method: "HEAD" });
    if (response.status !== 200 && response.status !== 404) throw await response.failure();
    await response.discard();
    return response.status === 200 ? response : undefined;
  }

  /** Runs `work` with retries, within the session's limit on parallel transfers. */
  retrying<Result>(work: () => Promise<Result>): Promise<Result> {
    const { limit, retries } = this.#session;
    return limit(() => withRetries(work, retries));
  }
}

export function statusOf(caught: unknown): number | undefined {
  return caught instanceof HttpFailure ? caught.status : undefined;
}
