import { once } from "node:events";
import { connect } from "node:net";
import { messageOf, systemCode } from "../errors.ts";
import { parseHostPort } from "../values/host.ts";

const TIMEOUT_MS = 15_000;

/**
 * The `HOST:PORT` that takes a connection first. Rejects with each one's reason. gRPC cannot be left to find out: it
 * does not give up a dial to a host that is down, and that keeps the process alive for minutes.
 */
export async function firstAnswering(addresses: readonly string[]): Promise<string> {
  const sockets = addresses.map((address) => {
    const { host, port = 0 } = parseHostPort(address);
    const socket = connect({ host, port, timeout: TIMEOUT_MS }).on("error", () => {});
    return socket.once("timeout", () => socket.destroy(new Error(`no answer in ${TIMEOUT_MS / 1000} s`)));
  });
  try {
    return await Promise.any(
      sockets.map((socket, index) => once(socket, "connect").then(() => addresses[index] ?? "")),
    );
  } catch (caught) {
    const reasons = (caught as AggregateError).errors.map((error: unknown) => systemCode(error) ?? messageOf(error));
    throw new Error([...new Set(reasons)].join(", "));
  } finally {
    for (const socket of sockets) socket.destroy();
  }
}
