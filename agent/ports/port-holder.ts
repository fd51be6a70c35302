import type { Socket } from "node:dgram";
import { once } from "node:events";
import { createServer, type Server } from "node:net";
import pLimit from "p-limit";
import { messageOf, systemCode } from "../../shared/errors.ts";
import type { PortTarget } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { Host } from "../host/host.ts";
import { answerProbes } from "./datagrams.ts";
import { listenerNames } from "./listeners.ts";

const LONGEST_HOLD_SECONDS = 300;

/** Keeps ports open so that other nodes can test their way here. */
export class PortHolder {
  readonly #host: Host;
  #servers: (Server | Socket)[] = [];
  #expiry?: NodeJS.Timeout;
  /** Calls take turns, or one would find a port taken by the other. */
  readonly #inTurn = pLimit(1);

  constructor(host: Host) {
    this.#host = host;
  }

  /** Lets go of the last call's ports. Gives those that something else holds, with its name if that can be told. */
  hold(ports: readonly number[], seconds: number): Promise<Record<number, string>> {
    return this.#inTurn(async () => {
      await this.#close();
      const failures = await Promise.all([...new Set(ports)].map((port) => this.#listen(port)));
      this.#expiry = setTimeout(() => this.release(), Math.min(seconds, LONGEST_HOLD_SECONDS) * 1000).unref();
      const taken = failures.filter((failure) => failure !== undefined);
      const names = await listenerNames(
        this.#host,
        taken.map(({ port }) => port),
      );
      return Object.fromEntries(taken.map(({ port, reason }) => [port, names.get(port) ?? reason]));
    });
  }

  /** Answers probes at these UDP ports for as long as the others are held. Gives those that it could open. */
  answer(targets: readonly PortTarget[]): Promise<number[]> {
    return this.#inTurn(async () => {
      const results = await Promise.allSettled(targets.map(answerProbes));
      const sockets = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
      this.#servers.push(...sockets);
      return sockets.map((socket) => socket.address().port);
    });
  }

  release(): Promise<void> {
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
