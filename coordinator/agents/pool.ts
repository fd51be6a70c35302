import { isIP } from "node:net";
import * as grpc from "@grpc/grpc-js";
import { KkError, messageOf } from "../../shared/errors.ts";
import { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { AgentRemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { type Client, createClient, type Explain } from "../../shared/grpc/client.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { type ProbedPeer, probePeer } from "../../shared/tls/probe.ts";
import { formatHostPort, type HostPort } from "../../shared/values/host.ts";
import { ConnectionFailed, type NodeAddress, plainReason, TIMED_OUT } from "./connection-failed.ts";
import { type Dialer, reconnectingClient } from "./reconnecting-client.ts";
import { createGate, type Gate } from "./throttle.ts";

/** A node's address, and the id that the certificate there must carry. */
export interface Endpoint extends NodeAddress {
  readonly id: string;
}

type Route = (node: NodeAddress) => Promise<Required<HostPort>>;

interface Link {
  readonly channel: grpc.Client;
  readonly client: AgentClient;
  connecting?: Promise<void>;
}

export type AgentClient = Client<typeof AgentService> & Client<typeof AgentRemoteService>;

/** The agent is of a release that lacks the call, and so has done nothing. */
export class AgentTooOld extends KkError {
  constructor({ name }: NodeAddress) {
    super({
      code: "host-unsupported",
      message: "the node's agent is of an earlier release, which cannot do this",
      remedy: "Upgrade it with `kkctl agent upgrade PLAN`, and try again.",
      nodes: [name],
    });
  }
}

const CONNECT_TIMEOUT_MS = 8_000;
const CALLS = { atOnce: 256, holdMs: 1_000 };
const HANDSHAKES = { atOnce: 64, holdMs: 1_000 };
const { READY, TRANSIENT_FAILURE, SHUTDOWN } = grpc.connectivityState;
const TRANSPORT_CODES = [grpc.status.UNAVAILABLE, grpc.status.CANCELLED, grpc.status.DEADLINE_EXCEEDED];

/**
 * Keeps one channel to each agent, opened when it is first needed. A channel that fails is thrown away, so the next
 * call dials at once and never sits out a back-off.
 */
export class AgentPool {
  readonly #credentials: LiveCredentials;
  readonly #links = new Map<string, Link>();
  readonly #gate = createGate(HANDSHAKES.atOnce, HANDSHAKES.holdMs);
  #closed = false;

  /** Where to dial for a node, which is not its own address if it lies behind a bastion. */
  readonly route: Route;
  /**
   * Bounds the calls that await their first answer. Calls to a whole fleet then leave as answers come in, and neither
   * fill the heap nor use up their time in a queue. A slow node soon gives up its place.
   */
  readonly inTurn: Gate = createGate(CALLS.atOnce, CALLS.holdMs);

  constructor(credentials: LiveCredentials, route: Route) {
    this.route = route;
    this.#credentials = credentials;
  }

  /** Connects, and gives a client for one call that is made straight away. */
  async connect(endpoint: Endpoint): Promise<AgentClient> {
    const known = this.#links.get(keyOf(endpoint));
    if (known && isReady(known)) return known.client;
    // A channel would dial again with the certificate that it was opened with.
    if (known && !known.connecting) this.#drop(endpoint, known);
    const address = this.#links.has(keyOf(endpoint)) ? endpoint : await this.route(endpoint);
    if (this.#closed) throw new ConnectionFailed(endpoint, "the coordinator is stopping");
    const link = this.#links.get(keyOf(endpoint)) ?? this.#open(endpoint, address);
    if (!isReady(link)) {
      link.connecting ??= this.#gate(() => this.#handshake(endpoint, link)).finally(() => {
        link.connecting = undefined;
      });
      await link.connecting;
    }
    return link.client;
  }

  isOpen(endpoint: Endpoint): boolean {
    const link = this.#links.get(keyOf(endpoint));
    return link !== undefined && isReady(link);
  }

  /** Like `connect`, but over a new connection. Calls on the old one run to their end. */
  reconnect(endpoint: Endpoint): Promise<AgentClient> {
    this.fail(endpoint, "the connection was replaced");
    return this.connect(endpoint);
  }

  /** Gives a client that can be kept, as each call connects if it must. `explain` may reword a failed connection. */
  client(
    locate: Endpoint | (() => Promise<Endpoint>),
    explain: (failure: ConnectionFailed) => Promise<KkError> = async (failure) => failure,
  ): AgentClient {
    const connect: Dialer["connect"] = async () => {
      const endpoint = typeof locate === "function" ? await locate() : locate;
      const wasOpen = this.isOpen(endpoint);
      return { client: await this.connect(endpoint), wasOpen };
    };
    return reconnectingClient({ connect, explain, inTurn: this.inTurn });
  }

  /** Finds out whose certificate is at the node's address. */
  async probe(node: NodeAddress): Promise<ProbedPeer> {
    const address = await this.route(node);
    return this.#gate(() => probePeer(address, this.#credentials.current, CONNECT_TIMEOUT_MS)).catch(
      (caught: unknown) => {
        throw new ConnectionFailed(node, plainReason(messageOf(caught)));
      },
    );
  }

  /** Drops the connection, and returns the error to throw. */
  fail(
    endpoint: Endpoint,
    reason: string,
    link: Link | undefined = this.#links.get(keyOf(endpoint)),
  ): ConnectionFailed {
    if (link) this.#drop(endpoint, link);
    return new ConnectionFailed(endpoint, reason);
  }

  close(): void {
    this.#closed = true;
    for (const { channel } of this.#links.values()) channel.close();
    this.#links.clear();
  }

  #drop(endpoint: Endpoint, link: Link): void {
    if (this.#links.get(keyOf(endpoint)) === link) this.#links.delete(keyOf(endpoint));
    // Calls that were waiting for this connection still get its reason.
    setImmediate(() => link.channel.close());
  }

  #open(endpoint: Endpoint, address: HostPort): Link {
    // A `dns:` target costs a resolver of its own, even if there is no name to resolve.
    const scheme = isIP(address.host) ? `ipv${isIP(address.host)}` : "dns";
    const channel = openChannel(`${scheme}:${formatHostPort(address)}`, this.#credentials.current, {
      role: "node",
      name: endpoint.id,
    });
    const explain: Explain = ({ code, details }) => {
      if (code === grpc.status.UNIMPLEMENTED) return new AgentTooOld(endpoint);
      if (code === grpc.status.DEADLINE_EXCEEDED) return this.fail(endpoint, TIMED_OUT, link);
      if (TRANSPORT_CODES.includes(code) || /RST_STREAM/.test(details))
        return this.fail(endpoint, plainReason(details), link);
      const message = `the agent of ${endpoint.name} failed a call: ${details}`;
      const remedy = "See `journalctl -u kk-agent` on the node, and check that the agent is as new as the coordinator.";
      return new KkError({ code: "internal", message, remedy, nodes: [endpoint.name] });
    };
    const client = {
      ...createClient(AgentService, channel, explain),
      ...createClient(AgentRemoteService, channel, explain),
    };
    const link: Link = { channel, client };
    this.#links.set(keyOf(endpoint), link);
    return link;
  }

  /** Waits for the handshake. A refused connection resolves too: the call that follows fails at once, and says why. */
  async #handshake(endpoint: Endpoint, link: Link): Promise<void> {
    const channel = link.channel.getChannel();
    const deadline = Date.now() + CONNECT_TIMEOUT_MS;
    for (;;) {
      const state = channel.getConnectivityState(true);
      if (state === READY || state === TRANSIENT_FAILURE) return;
      if (state === SHUTDOWN) throw this.fail(endpoint, "the connection was closed", link);
      const late = await new Promise((resolve) => channel.watchConnectivityState(state, deadline, resolve));
      if (late) throw this.fail(endpoint, TIMED_OUT, link);
    }
  }
}

function isReady(link: Link): boolean {
  return link.channel.getChannel().getConnectivityState(false) === READY;
}

function keyOf({ id, name, host, port }: Endpoint): string {
  return `${id} ${name} ${host} ${port}`;
}
