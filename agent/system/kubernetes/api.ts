import type { IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { KkError, messageOf } from "../../../shared/errors.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { parseYaml } from "./formats.ts";

const TIMEOUT_MS = 30_000;

/** The error of a request that got no answer. */
export class NoAnswer extends KkError {}

/** The error of a request that the API server refused. */
export class ApiRefusal extends KkError {
  readonly response: JsonResponse;

  constructor({ method, path }: JsonRequest, response: JsonResponse) {
    const message = `the API server answered ${method} ${path} with ${reasonOf(response)}`;
    super({ code: "cluster-not-ready", message, remedy: "Mend what it reports, then apply again." });
    this.response = response;
  }
}

/** The few Kubernetes calls that steps need. Polling through kubectl would cost a process each time. */
export class KubeApi {
  private readonly access: Access;
  private readonly signal: AbortSignal;

  private constructor(access: Access, signal: AbortSignal) {
    this.access = access;
    this.signal = signal;
  }

  /** Makes a client from a kubeconfig. `server` picks one API server in place of the endpoint. */
  static async open({ host, signal }: ReadContext, kubeconfig: string, server?: string): Promise<KubeApi> {
    const access = await readKubeconfig(host, kubeconfig);
    return new KubeApi({ ...access, server: server ?? access.server }, signal);
  }

  /** Sends a request, and gives the answer whatever its status is. */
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

  /** Sends a JSON merge patch: null removes a key, and a list is replaced whole. */
  async patch(path: string, body: object): Promise<void> {
    await this.expect({ method: "PATCH", path, body, contentType: "application/merge-patch+json" });
  }

  /** Applies one object in YAML or JSON on the server's side, which takes over the fields that it has. */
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
    throw new ApiRefusal(request, response);
  }
}

/** Puts a failed answer's status and the server's reason in one line. */
export function reasonOf({ status, text }: JsonResponse): string {
  try {
    const { message, details } = JSON.parse(text) as { message?: string; details?: { causes?: { message: string }[] } };
    return [`${status}: ${message}`, ...(details?.causes ?? []).map((cause) => cause.message)].join(" ");
  } catch {
    return `${status}: ${text.slice(0, 500)}`;
  }
}

/** An HTTPS server and a client certificate for it. */
export interface Access {
  readonly server: string;
  readonly caPem: string;
  readonly certificatePem: string;
  readonly keyPem: string;
}

type Fields = Partial<Record<string, string>>;

interface Kubeconfig {
  readonly clusters?: readonly { cluster: Fields }[];
  readonly users?: readonly { user: Fields }[];
}

/** Reads a kubeconfig of the kind that Kubernetes' own tools write: one cluster and one certificate. */
export async function readKubeconfig(host: ReadHost, path: string): Promise<Access> {
  const [config] = await parseYaml<Kubeconfig | null>((await host.readText(path)) ?? "");
  const [cluster, user] = [config?.clusters?.[0]?.cluster, config?.users?.[0]?.user];
  if (!cluster?.server || !user) {
    const remedy = "Apply the plan until the node has joined.";
    throw new KkError({ code: "cluster-not-ready", message: `${path} is missing or empty`, remedy });
  }
  const pem = async (fields: Fields, name: string): Promise<string> => {
    const [data, file] = [fields[`${name}-data`], fields[name]];
    return data ? Buffer.from(data, "base64").toString() : ((file && (await host.readText(file))) ?? "");
  };
  return {
    server: cluster.server,
    caPem: await pem(cluster, "certificate-authority"),
    certificatePem: await pem(user, "client-certificate"),
    keyPem: await pem(user, "client-key"),
  };
}

/** An HTTPS request, whose body is sent as JSON unless it is a Buffer. */
export interface JsonRequest {
  readonly method: string;
  readonly path: string;
  readonly body?: unknown;
  readonly contentType?: string;
  readonly accept?: string;
  readonly timeoutMs?: number;
  /** Whether to take any certificate, for a server on this host whose certificate no CA has signed. */
  readonly anyCertificate?: boolean;
}

/** The status and the body of an answer. */
export interface JsonResponse {
  readonly status: number;
  readonly text: string;
}

/** Sends one request over a connection of its own, so that it meets the server as it is now. */
export async function requestJson(access: Access, request: JsonRequest, signal: AbortSignal): Promise<JsonResponse> {
  const https = await import("node:https");
  const { method, path, body, contentType = "application/json", timeoutMs = TIMEOUT_MS } = request;
  const options = {
    method,
    agent: false,
    signal,
    timeout: timeoutMs,
    ca: access.caPem,
    rejectUnauthorized: !request.anyCertificate,
    cert: access.certificatePem,
    key: access.keyPem,
    headers: {
      ...(body !== undefined && { "content-type": contentType }),
      ...(request.accept && { accept: request.accept }),
    },
  };
  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const sent = https.request(new URL(path, access.server), options, resolve).on("error", reject);
      sent.on("timeout", () => sent.destroy(new Error(`no answer in ${timeoutMs / 1000} s`)));
      sent.end(body === undefined || Buffer.isBuffer(body) ? body : JSON.stringify(body));
    });
    return { status: response.statusCode ?? 0, text: await text(response) };
  } catch (cause) {
    signal.throwIfAborted();
    const message = `${access.server} does not answer: ${messageOf(cause)}`;
    const remedy = "See `journalctl -u kubelet` and /var/log/pods on the control planes.";
    throw new NoAnswer({ code: "cluster-not-ready", message, remedy }, { cause });
  }
}
