import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, request as httpRequest, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";

export const FAULTS = ["500", "429", "reset", "stall", "corrupt"] as const;
export type Fault = (typeof FAULTS)[number];

export interface Seen {
  method: string;
  url: URL;
  headers: IncomingMessage["headers"];
  at: number;
  fault?: Fault;
  /** The whole answer was handed over. */
  finished?: boolean;
}

export interface ProxyOptions {
  /** Host names to ports on 127.0.0.1. No other name is served. */
  hosts: Record<string, number>;
  /** Chooses a request's fault. `nth` counts the earlier requests for the same thing. */
  fault?: (request: Seen, nth: number) => Fault | undefined;
  /** Changes a server's answer before any fault does. */
  edit?: (request: Seen, answer: { status: number; headers: IncomingMessage["headers"]; body: Buffer }) => void;
}

/** Fails this share of requests. The choice hangs on the seed and the request, not on the order of arrival. */
export function seededFaults(seed: number, share: number): ProxyOptions["fault"] {
  return ({ method, url }, nth) => {
    const path = url.pathname.replace(/uploads\/.+/, "uploads/");
    const dice = createHash("sha256").update(`${seed} ${method} ${url.hostname}${path} ${nth}`).digest();
    return dice.readUInt16BE(0) / 0x10000 < share ? FAULTS[dice.readUInt16BE(2) % FAULTS.length] : undefined;
  };
}

function spoil(fault: Fault | undefined, body: Buffer, response: ServerResponse): void {
  const half = body.subarray(0, body.length >> 1);
  if (fault === "reset") response.write(half, () => response.destroy());
  else if (fault === "stall") body.length > 0 && response.write(half);
  else if (fault === "corrupt") response.end(body.map((byte, index) => (index === half.length ? byte ^ 1 : byte)));
  else response.end(body);
}

/** An HTTP proxy on loopback that records requests and spoils some. It holds each answer in memory. */
export async function startFaultyProxy(options: ProxyOptions) {
  const seen: Seen[] = [];
  const counts = new Map<string, number>();
  const server = createServer(async (request, response) => {
    const url = new URL(request.url!, `http://${request.headers.host}`);
    const entry: Seen = { method: request.method!, url, headers: request.headers, at: Date.now() };
    const key = `${entry.method} ${url.hostname}${url.pathname.replace(/uploads\/.+/, "uploads/")}`;
    counts.set(key, (counts.get(key) ?? -1) + 1);
    entry.fault = options.fault?.(entry, counts.get(key)!);
    seen.push(entry);
    const port = options.hosts[url.hostname];
    if (!port) return void response.writeHead(502).end();
    if (entry.fault === "500") return void response.writeHead(500).end();
    if (entry.fault === "429") return void response.writeHead(429, { "retry-after": "1" }).end();
    try {
      const { method, headers } = request;
      const onward = httpRequest({ host: "127.0.0.1", port, method, headers, path: url.pathname + url.search });
      const [answer] = await once(request.pipe(onward), "response");
      const reply = { status: answer.statusCode, headers: answer.headers, body: await buffer(answer) };
      options.edit?.(entry, reply);
      response.on("finish", () => Object.assign(entry, { finished: !entry.fault && reply.status < 300 }));
      spoil(entry.fault, reply.body, response.writeHead(reply.status, reply.headers));
    } catch {
      response.destroy();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const close = () => {
    server.closeAllConnections();
    server.close();
  };
  return { url, seen, options, close, env: { http_proxy: url, https_proxy: url } };
}
