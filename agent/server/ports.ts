import { createSocket, type Socket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer, isIPv6, type Server } from "node:net";
import pLimit from "p-limit";
import { messageOf, systemCode } from "../../shared/errors.ts";
import type { PortTarget } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { ReadHost } from "../host/host.ts";
import { describeProcess, openFiles, processIds } from "../system/processes.ts";

const LONGEST_HOLD_SECONDS = 300;
const LISTENING = "0A";
const DEFAULT_TIMEOUT_MS = 3000;
const SOCKETS_AT_ONCE = 256;
const REASONS: Partial<Record<string, string>> = {
  ECONNREFUSED: "connection refused",
  EHOSTUNREACH: "no route to host",
  ENETUNREACH: "network unreachable",
  ABORT_ERR: "no answer",
};
const PROBE = Buffer.from("kkctl probe");
/** The answer differs from the probe, so that two listeners cannot be set talking to each other. */
const ANSWER = Buffer.from("kkctl");
const RESEND_MS = 500;

/** Keeps ports open so that other nodes can test their way here. */
export class PortHolder {
  readonly #host: ReadHost;
  #servers: (Server | Socket)[] = [];
  #expiry?: NodeJS.Timeout;
  /** Calls take turns, or one would find a port taken by the other. */
  readonly #inTurn = pLimit(1);

  constructor(host: ReadHost) {
    this.#host = host;
  }

  /** Holds these ports in place of the last call's. It gives those that are taken, with the holder's name if known. */
  hold(ports: readonly number[], seconds: number): Promise<Record<number, string>> {
    return this.#inTurn(async () => {
      await this.#close();
      const failures = await Promise.all([...new Set(ports)].map((port) => this.#listen(port)));
      this.#expiry = setTimeout(() => this.close(), Math.min(seconds, LONGEST_HOLD_SECONDS) * 1000).unref();
      const taken = failures.filter((failure) => failure !== undefined);
      const names = await listenerNames(
        this.#host,
        taken.map(({ port }) => port),
      );
      return Object.fromEntries(taken.map(({ port, reason }) => [port, names.get(port) ?? reason]));
    });
  }

  /** Answers probes at these UDP ports for as long as the others are held. Gives those that it could open. */
  answer(endpoints: readonly PortTarget[]): Promise<number[]> {
    return this.#inTurn(async () => {
      const results = await Promise.allSettled(endpoints.map(answerProbes));
      const sockets = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
      this.#servers.push(...sockets);
      return sockets.map((socket) => socket.address().port);
    });
  }

  close(): Promise<void> {
    return this.#inTurn(() => this.#close());
  }

  async #listen(port: number): Promise<{ port: number; reason: string } | undefined> {
    const server = createServer((socket) => socket.destroy()).unref();
    try {
      await once(server.listen(port), "listening");
    } catch (caught) {
      return { port, reason: systemCode(caught) === "EADDRINUSE" ? "" : messageOf(caught) };
    }
    // A failed accept is the dialler's to report.
    this.#servers.push(server.on("error", () => {}));
    return undefined;
  }

  async #close(): Promise<void> {
    clearTimeout(this.#expiry);
    await Promise.all(this.#servers.splice(0).map((server) => once(server.close(), "close")));
  }
}

/** Names the processes that listen on these TCP ports, where they can be seen. */
async function listenerNames(host: ReadHost, ports: readonly number[]): Promise<Map<number, string>> {
  const names = new Map<number, string>();
  if (ports.length === 0) return names;
  const sockets = await listeningSockets(host, ports);
  for (const pid of await processIds(host)) {
    if (sockets.size === 0) break;
    for (const file of await openFiles(host, pid)) {
      const port = sockets.get(file);
      if (port === undefined) continue;
      sockets.delete(file);
      names.set(port, await describeProcess(host, pid));
    }
  }
  return names;
}

/** Gives the ports by their socket's name in /proc/PID/fd. */
async function listeningSockets(host: ReadHost, ports: readonly number[]): Promise<Map<string, number>> {
  const tables = await Promise.all(["/proc/net/tcp", "/proc/net/tcp6"].map((path) => host.readText(path)));
  const sockets = new Map<string, number>();
  for (const line of tables.join("\n").split("\n")) {
    const [, local = "", , state, , , , , , inode] = line.trim().split(/\s+/);
    const port = Number.parseInt(local.slice(-4), 16);
    if (state === LISTENING && ports.includes(port)) sockets.set(`socket:[${inode}]`, port);
  }
  return sockets;
}

/** Dials endpoints, and gives those that took no TCP connection or answered no UDP probe, each with the reason. */
export async function dialPorts(
  endpoints: readonly PortTarget[],
  timeoutMs: number,
  signal?: AbortSignal,
  protocol: "tcp" | "udp" = "tcp",
): Promise<PortTarget[]> {
  const reach = protocol === "tcp" ? dial : probe;
  const results = await pLimit(SOCKETS_AT_ONCE).map(endpoints, async (endpoint) => {
    signal?.throwIfAborted();
    try {
      await reach(endpoint, AbortSignal.timeout(timeoutMs || DEFAULT_TIMEOUT_MS));
      return [];
    } catch (caught) {
      return [{ ...endpoint, error: REASONS[systemCode(caught) ?? ""] ?? messageOf(caught) }];
    }
  });
  return results.flat();
}

async function dial({ address, port }: PortTarget, signal: AbortSignal): Promise<void> {
  const socket = connect({ host: address, port });
  try {
    await once(socket, "connect", { signal });
  } finally {
    socket.destroy();
  }
}

interface Endpoint {
  readonly address: string;
  readonly port: number;
}

const socketFor = (address: string): Socket => createSocket(isIPv6(address) ? "udp6" : "udp4").on("error", () => {});

/** Answers probes at a UDP port. It binds the address, as an answer from any other would be dropped. */
async function answerProbes({ address, port }: Endpoint): Promise<Socket> {
  const socket = socketFor(address).unref();
  socket.on("message", (message, sender) => {
    if (message.equals(PROBE) && sender.port > 0) socket.send(ANSWER, sender.port, sender.address);
  });
  try {
    await once(socket.bind(port, address), "listening");
    return socket;
  } catch (caught) {
    socket.close();
    throw caught;
  }
}

/** Sends probes until one is answered or refused. */
async function probe({ address, port }: Endpoint, signal: AbortSignal): Promise<void> {
  const socket = socketFor(address);
  let resending: NodeJS.Timeout | undefined;
  try {
    socket.connect(port, address);
    await once(socket, "connect", { signal });
    socket.send(PROBE);
    resending = setInterval(() => socket.send(PROBE), RESEND_MS);
    await once(socket, "message", { signal });
  } finally {
    clearInterval(resending);
    socket.close();
  }
}
