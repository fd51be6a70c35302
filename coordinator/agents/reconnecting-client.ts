import { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { AgentRemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { CallOptions } from "../../shared/grpc/client.ts";
import { ConnectionFailed, TIMED_OUT } from "./connection-failed.ts";
import type { AgentClient } from "./pool.ts";
import type { Gate } from "./throttle.ts";

/** What a client needs to reach its agent. */
export interface Dialer {
  /** `wasOpen` says that the connection is not a new one. */
  connect(): Promise<{ readonly client: AgentClient; readonly wasOpen: boolean }>;
  /** Turns a failed connection into the error to throw, with a better reason if it finds one. */
  explain(failure: ConnectionFailed): Promise<Error>;
  readonly inTurn: Gate;
}

const METHODS = [...AgentService.methods, ...AgentRemoteService.methods];

type Method = (typeof METHODS)[number];
type Stub = (input: unknown, options?: CallOptions) => Promise<unknown> & AsyncIterable<unknown>;

/** A client whose every call connects if it must. */
export function reconnectingClient(dialer: Dialer): AgentClient {
  const stubs = METHODS.map((method) => [
    method.localName,
    (input: unknown, options?: CallOptions) =>
      method.methodKind === "server_streaming"
        ? stream(dialer, method, input, options)
        : dialer.inTurn(() => call(dialer, method, input, options)),
  ]);
  return Object.fromEntries(stubs);
}

async function* stream(dialer: Dialer, method: Method, input: unknown, options?: CallOptions): AsyncIterable<unknown> {
  try {
    yield* stubOf((await dialer.connect()).client, method)(input, options);
  } catch (caught) {
    throw await explained(dialer, caught);
  }
}

async function call(dialer: Dialer, method: Method, input: unknown, options?: CallOptions): Promise<unknown> {
  try {
    const { client, wasOpen } = await dialer.connect();
    return await stubOf(client, method)(input, options).catch(async (caught: unknown) => {
      // A connection that looked open may date from before the host rebooted.
      const mayRetry = wasOpen && isRepeatable(method) && caught instanceof ConnectionFailed;
      if (!mayRetry || caught.reason === TIMED_OUT) throw caught;
      return stubOf((await dialer.connect()).client, method)(input, options);
    });
  } catch (caught) {
    throw await explained(dialer, caught);
  }
}

/** A call that was cut off may have arrived, and an operator's program must not run twice. */
function isRepeatable(method: Method): boolean {
  return method.methodKind === "unary" && method !== AgentRemoteService.method.runProgram;
}

function stubOf(client: AgentClient, { localName }: Method): Stub {
  return client[localName as keyof AgentClient] as Stub;
}

function explained(dialer: Dialer, caught: unknown): unknown {
  return caught instanceof ConnectionFailed ? dialer.explain(caught) : caught;
}
