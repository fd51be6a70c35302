import { once } from "node:events";
import { existsSync } from "node:fs";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "ssh2";
import { KkError, messageOf } from "../../shared/errors.ts";
import { type Jump, JumpsSchema, type SetJumpsRequest } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { formatHostPort, type HostPort } from "../../shared/values/host.ts";
import type { Records } from "../store/records.ts";
import type { Store } from "../store/store.ts";
import { ConnectionFailed, type NodeAddress } from "./connection-failed.ts";

const KEY = "all";
/** The stored bastions are cached for this long, so that one read serves a whole fleet's connections. */
const CACHE_MS = 1_000;
const READ_TIMEOUT_MS = 2_000;

const keyOf = ({ name, host, port }: NodeAddress): string => `${name} ${host} ${port}`;

/**
 * Reaches agents that lie behind a bastion. gRPC dials only TCP, so each gets a port on loopback that leads to it over
 * SSH. TLS runs from end to end, so neither the bastion nor another user of this machine gains anything by that.
 */
export class Tunnels {
  readonly #store: Store;
  readonly #records: Records<typeof JumpsSchema>;
  readonly #standing: boolean;
  readonly #bastions = new Map<string, Promise<Client>>();
  readonly #listeners = new Map<string, Promise<Server>>();
  #lastRead?: Map<string, Jump>;
  #known?: { readonly at: number; readonly jumps: Promise<Map<string, Jump>> };

  constructor(store: Store, standing: boolean) {
    this.#store = store;
    this.#records = store.records("jumps", JumpsSchema);
    this.#standing = standing;
  }

  /** Where to dial for this node: its own address, unless it has a bastion. */
  async route(node: NodeAddress): Promise<Required<HostPort>> {
    try {
      if (!(await this.#jumps()).has(keyOf(node))) return node;
      (await this.#forward(node)).destroy(); // once gRPC has dialled, the bastion's reason could not be told
    } catch (caught) {
      throw new ConnectionFailed(node, messageOf(caught));
    }
    const listener = this.#listeners.get(keyOf(node)) ?? this.#listen(node);
    this.#listeners.set(keyOf(node), listener);
    return { host: "127.0.0.1", port: ((await listener).address() as AddressInfo).port };
  }

  /** Stores a plan's bastions. An enrolled node that the request omits keeps its own, as it may yet be removed. */
  async set({ plan, jumps, direct }: SetJumpsRequest): Promise<void> {
    const needsAgent = jumps.find(({ key, password }) => this.#standing && !key && !password);
    if (needsAgent) {
      const message = `a standing coordinator cannot use your ssh-agent for the jump host ${needsAgent.host}`;
      throw new KkError({ code: "plan-invalid", message, remedy: "Set `key` or `password` under `ssh.jump`." });
    }
    const jumped = new Set(jumps.flatMap(({ targets }) => targets.map(keyOf)));
    const named = new Set([...jumped, ...direct.map(keyOf)]);
    const enrolments = await this.#store.nodes.read();
    await this.#records.update(KEY, (stored) => {
      const others = stored.jumps.filter((jump) => jump.plan !== plan);
      if (jumps.length === 0 && others.length === stored.jumps.length) return undefined;
      const stays = (target: NodeAddress, owner: string): boolean =>
        enrolments.idOf(owner, target.name) !== undefined && (owner !== plan || !named.has(keyOf(target)));
      for (const other of others) {
        const clash = other.targets.find((target) => jumped.has(keyOf(target)) && stays(target, other.plan));
        if (clash) throw sameAddress(clash, other.plan);
        other.targets = other.targets.filter((target) => !jumped.has(keyOf(target)));
      }
      for (const own of stored.jumps.filter((jump) => jump.plan === plan)) {
        own.targets = own.targets.filter((target) => stays(target, plan));
      }
      const added = jumps.map((jump) => ({ ...jump, plan, agentSocket: this.#standing ? "" : jump.agentSocket }));
      return { ...stored, jumps: [...stored.jumps, ...added].filter(({ targets }) => targets.length > 0) };
    });
    this.#known = undefined;
  }

  async close(): Promise<void> {
    for (const bastion of this.#bastions.values()) bastion.then((client) => client.end()).catch(() => {});
    await Promise.allSettled([...this.#listeners.values()].map(async (listener) => (await listener).close()));
  }

  /** Each node's bastion. While JetStream is down, the last read is used, so that agents can still be reached. */
  #jumps(): Promise<Map<string, Jump>> {
    if (this.#known && Date.now() - this.#known.at < CACHE_MS) return this.#known.jumps;
    const fresh = this.#records.get(KEY).then(({ jumps }) => {
      this.#lastRead = new Map(jumps.flatMap((jump) => jump.targets.map((target) => [keyOf(target), jump] as const)));
      return this.#lastRead;
    });
    const last = this.#lastRead;
    const jumps = last ? Promise.race([fresh.catch(() => last), sleep(READ_TIMEOUT_MS, last, { ref: false })]) : fresh;
    this.#known = { at: Date.now(), jumps };
    return jumps;
  }

  async #listen(node: NodeAddress): Promise<Server> {
    const server = createServer({ noDelay: true }, (socket: Socket) => {
      socket.on("error", () => {});
      this.#forward(node).then(
        (stream) => pipeline(socket, stream, socket, () => stream.destroy()),
        () => socket.destroy(),
      );
    });
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    return server;
  }

  async #forward(node: NodeAddress): Promise<Duplex> {
    const jump = (await this.#jumps()).get(keyOf(node));
    if (!jump) throw new Error("the node no longer has a jump host");
    const { forward } = await import("../../shared/ssh/connect.ts");
    return forward(await this.#bastion(jump), node.host, node.port);
  }

  #bastion(jump: Jump): Promise<Client> {
    const key = JSON.stringify([jump.host, jump.port, jump.user, jump.key, jump.password, jump.agentSocket]);
    const known = this.#bastions.get(key);
    if (known) return known;
    const bastion = logIn(jump);
    const forget = (): boolean => this.#bastions.delete(key);
    bastion.then((client) => client.once("close", forget), forget);
    this.#bastions.set(key, bastion);
    return bastion;
  }
}

async function logIn({ host, port, user, key, passphrase, password, agentSocket, hostKey }: Jump): Promise<Client> {
  const { connectSsh, parsePrivateKey, typeOfKey } = await import("../../shared/ssh/connect.ts");
  const parsed = key ? parsePrivateKey(key, passphrase || undefined) : undefined;
  const keys = parsed === undefined || parsed instanceof Error ? [] : [parsed];
  // The socket's path changes from one login session to the next.
  const liveSocket = existsSync(agentSocket) ? agentSocket : process.env.SSH_AUTH_SOCK;
  const verify = (shown: Buffer): void => {
    if (shown.equals(hostKey)) return;
    const message = `the SSH host key of the jump host ${formatHostPort({ host, port })} has changed`;
    throw new KkError({ code: "host-key-changed", message, remedy: "Check the host, and apply the plan again." });
  };
  return connectSsh(
    { host, port, user, keys, password: password || undefined, agentSocket: keys.length > 0 ? undefined : liveSocket },
    { preferredTypes: [typeOfKey(Buffer.from(hostKey))], verify },
  );
}

function sameAddress({ name, host }: NodeAddress, plan: string): KkError {
  const message = `the plan ${plan} also has a node ${name} at ${host} behind a jump host`;
  return new KkError({ code: "change-refused", message, remedy: "Give one of the two another name.", nodes: [name] });
}
