import { once } from "node:events";
import { connect } from "node:net";
import pLimit from "p-limit";
import { messageOf, systemCode } from "../../shared/errors.ts";
import type { PortTarget } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { probe } from "./datagrams.ts";

const DEFAULT_TIMEOUT_MS = 3000;
const SOCKETS_AT_ONCE = 256;

const REASONS: Partial<Record<string, string>> = {
  ECONNREFUSED: "connection refused",
  EHOSTUNREACH: "no route to host",
  ENETUNREACH: "network unreachable",
  ABORT_ERR: "no answer",
};

/** The targets that took no TCP connection, or answered no UDP probe, each with the reason. */
export async function dialPorts(
  targets: readonly PortTarget[],
  timeoutMs: number,
  signal?: AbortSignal,
  protocol: "tcp" | "udp" = "tcp",
): Promise<PortTarget[]> {
  const reach = protocol === "tcp" ? dial : probe;
  const results = await pLimit(SOCKETS_AT_ONCE).map(targets, async (target) => {
    signal?.throwIfAborted();
    try {
      await reach(target, AbortSignal.timeout(timeoutMs || DEFAULT_TIMEOUT_MS));
      return [];
    } catch (caught) {
      return [{ ...target, error: REASONS[systemCode(caught) ?? ""] ?? messageOf(caught) }];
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
