import { KkError } from "../../shared/errors.ts";
import { formatHostPort } from "../../shared/values/host.ts";

export interface NodeAddress {
  readonly name: string;
  readonly host: string;
  readonly port: number;
}

export const TIMED_OUT = "no answer in time";
export const REFUSED = "connection refused";

const PLAIN_REASONS: Readonly<Record<string, string>> = {
  ECONNREFUSED: REFUSED,
  EHOSTUNREACH: "no route to the host",
  ENETUNREACH: "no route to the host",
  ETIMEDOUT: TIMED_OUT,
  "no answer in": TIMED_OUT,
  "Name resolution failed": "the name does not resolve",
  ENOTFOUND: "the name does not resolve",
};

/** A call got no answer from the agent that it was meant for. The request may or may not have arrived. */
export class ConnectionFailed extends KkError {
  readonly reason: string;

  constructor(node: NodeAddress, reason: string) {
    super({
      code: "unreachable",
      message: `the coordinator cannot reach the agent of ${node.name} at ${formatHostPort(node)}: ${reason}`,
      remedy: `Check that the host is up, that kk-agent runs there, and that port ${node.port} is open to the coordinator.`,
      nodes: [node.name],
    });
    this.reason = reason;
  }
}

/** Whether the reason shows that nothing is there, as opposed to something that would not talk. */
export function isAbsence({ reason }: ConnectionFailed): boolean {
  return Object.values(PLAIN_REASONS).includes(reason);
}

/** Puts the details of a gRPC or socket error in plain words. */
export function plainReason(details: string): string {
  const known = Object.entries(PLAIN_REASONS).find(([sign]) => details.includes(sign));
  return known?.[1] ?? details.replace(/^.*Last error: (Error: )?|\.? Resolution note.*$/gs, "");
}
