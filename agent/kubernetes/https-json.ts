import type { IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { KkError, messageOf } from "../../shared/errors.ts";
import type { Access } from "./kubeconfig.ts";

const TIMEOUT_MS = 30_000;

export interface JsonRequest {
  readonly method: string;
  readonly path: string;
  readonly body?: unknown;
  readonly contentType?: string;
  readonly accept?: string;
  readonly timeoutMs?: number;
  /** For a server on this host whose certificate no CA has signed. */
  readonly anyCertificate?: boolean;
}

export interface JsonResponse {
  readonly status: number;
  readonly text: string;
}

/** One request over a connection of its own, so that it meets the server as it is now. */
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
    throw new KkError({ code: "cluster-not-ready", message, remedy }, { cause });
  }
}
