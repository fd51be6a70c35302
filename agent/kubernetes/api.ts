import { KkError } from "../../shared/errors.ts";
import type { ReadContext } from "../resources/resource.ts";
import { type JsonRequest, type JsonResponse, requestJson } from "./https-json.ts";
import { type Access, readKubeconfig } from "./kubeconfig.ts";

/** The few Kubernetes calls that steps need. Polling through kubectl would cost a process each time. */
export class KubeApi {
  private readonly access: Access;
  private readonly signal: AbortSignal;

  private constructor(access: Access, signal: AbortSignal) {
    this.access = access;
    this.signal = signal;
  }

  /** `server` picks one API server in place of the endpoint. */
  static async open({ host, signal }: ReadContext, kubeconfig: string, server?: string): Promise<KubeApi> {
    const access = await readKubeconfig(host, kubeconfig);
    return new KubeApi({ ...access, server: server ?? access.server }, signal);
  }

  /** Resolves whatever the status is. */
  send(request: JsonRequest): Promise<JsonResponse> {
    return requestJson(this.access, request, this.signal);
  }

  async get<Shape>(path: string): Promise<Shape | undefined> {
    const { status, text } = await this.expect({ method: "GET", path }, 404);
    return status === 404 ? undefined : (JSON.parse(text) as Shape);
  }

  async list<Item>(path: string, query: Record<string, string> = {}): Promise<Item[]> {
    return (await this.get<{ items: Item[] }>(`${path}?${new URLSearchParams(query)}`))?.items ?? [];
  }

  async create(collection: string, body: object): Promise<void> {
    await this.expect({ method: "POST", path: collection, body });
  }

  /** A JSON merge patch: null removes a key, and a list is replaced whole. */
  async patch(path: string, body: object): Promise<void> {
    await this.expect({ method: "PATCH", path, body, contentType: "application/merge-patch+json" });
  }

  /** Server-side apply of one object in YAML or JSON, which takes over the fields that it has. */
  async apply(path: string, object: string): Promise<void> {
    const request = { method: "PATCH", body: Buffer.from(object), contentType: "application/apply-patch+yaml" };
    await this.expect({ ...request, path: `${path}?fieldManager=kkctl&force=true` });
  }

  async delete(path: string): Promise<void> {
    await this.expect({ method: "DELETE", path }, 404);
  }

  private async expect(request: JsonRequest, alsoFine?: number): Promise<JsonResponse> {
    const response = await this.send(request);
    if (response.status < 300 || response.status === alsoFine) return response;
    throw new KkError({
      code: "cluster-not-ready",
      message: `the API server answered ${request.method} ${request.path} with ${reasonOf(response)}`,
      remedy: "Mend what it reports, then apply again.",
    });
  }
}

export function reasonOf({ status, text }: JsonResponse): string {
  try {
    const { message, details } = JSON.parse(text) as { message?: string; details?: { causes?: { message: string }[] } };
    return [`${status}: ${message}`, ...(details?.causes ?? []).map((cause) => cause.message)].join(" ");
  } catch {
    return `${status}: ${text.slice(0, 500)}`;
  }
}
