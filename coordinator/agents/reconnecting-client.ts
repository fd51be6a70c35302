import { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { CallOptions } from "../../shared/grpc/client.ts";
import { ConnectionFailed, TIMED_OUT } from "./connection-failed.ts";
import type { AgentClient } from "./pool.ts";

export interface Dialer {
  /** `wasOpen` says that the connection is not a new one. */
  connect(): Promise<{ readonly client: AgentClient; readonly wasOpen: boolean }>;
  /** May find a better reason for a failed connection. */
  explain(failure: ConnectionFailed): Promise<Error>;
}

type Stub = (input: unknown, options?: CallOptions) => Promise<unknown> & AsyncIterable<unknown>;

/** A client whose every call connects if it must. */
export function lastingClient(dialer: Dialer): AgentClient {
  // A run makes several for each node, so they share their methods.
  return Object.assign(Object.create(METHODS), { dialer });
}

interface Lasting {
  readonly dialer: Dialer;
}

const METHODS: object = Object.fromEntries(
  AgentService.methods.map(({ localName, methodKind }) => {
    const stubOf = (client: AgentClient): Stub => client[localName as keyof AgentClient] as Stub;

    async function* stream(this: Lasting, input: unknown, options?: CallOptions): AsyncIterable<unknown> {
      try {
        yield* stubOf((await this.dialer.connect()).client)(input, options);
      } catch (caught) {
        throw caught instanceof ConnectionFailed ? await this.dialer.explain(caught) : caught;
      }
    }

    async function call(dialer: Dialer, input: unknown, options?: CallOptions): Promise<unknown> {
      const { client, wasOpen } = await dialer.connect();
      try {
        return await stubOf(client)(input, options);
      } catch (caught) {
        // A connection that looked open may date from before the host rebooted.
        const mayRetry = wasOpen && methodKind === "unary" && caught instanceof ConnectionFailed;
        if (!mayRetry || caught.reason === TIMED_OUT) throw caught;
        return stubOf((await dialer.connect()).client)(input, options);
      }
    }

    async function single(this: Lasting, input: unknown, options?: CallOptions): Promise<unknown> {
      try {
        return await call(this.dialer, input, options);
      } catch (caught) {
        throw caught instanceof ConnectionFailed ? await this.dialer.explain(caught) : caught;
      }
    }

    return [localName, methodKind === "server_streaming" ? stream : single];
  }),
);
