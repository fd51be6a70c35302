import { once } from "node:events";
import { connect } from "node:net";
import pLimit from "p-limit";
import { messageOf, systemCode } from "../../shared/errors.ts";
import type { PortTarget } from "../../shared/gen/kkctl/v1/agent_pb.ts";

const DEFAULT_TIMEOUT_MS = 3000;
const SOCKETS_AT_ONCE = 256;

const REASONS: Partial<Record<string, string>> = {
  ECONNREFUSED: "connection refused",
  EHOSTUNREACH: "no route to host",
  ENETUNREACH: "network unreachable",
  ABORT_ERR: "no answer",
};

/** The targets that took no TCP connection, each with the reason. */
export async function dialPorts(
  targets: readonly PortTarget[],
  timeoutMs: number,
  signal?: AbortSignal,
): Promise<PortTarget[]> {
  const results = await pLimit(SOCKETS_AT_ONCE).map(targets, async (target) => {
    signal?.throwIfAborted();
    return { ...target, error: await dial(target, timeoutMs || DEFAULT_TIMEOUT_MS) };
  });
  return results.filter(({ error }) => error !== "");
}

async function dial({ address, port }: PortTarget, timeoutMs: number): Promise<string> {
  const socket = connect({ host: address, port });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(timeoutMs) });
    return "";
  } catch (caught) {
    return REASONS[systemCode(caught) ?? ""] ?? messageOf(caught);
  } finally {
    socket.destroy();
  }
}
