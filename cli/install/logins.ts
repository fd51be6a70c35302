import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Client, ParsedKey } from "ssh2";
import type { Plan } from "../../compile/core/plan.ts";
import type { Spec } from "../../plan/schema/document.ts";
import { textOf } from "../../plan/schema/fields.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { KkError } from "../../shared/errors.ts";
import { kkctlHome } from "../../shared/product.ts";
import {
  connectSsh,
  fingerprintOf,
  HOST_KEY_TYPES,
  type HostKeyPolicy,
  parsePrivateKey,
  type SshLogin,
} from "../../shared/ssh/connect.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { changed, KnownHosts } from "./known-hosts.ts";
import { becomeRoot, executeLocally, executeOver, type RootShell } from "./shell.ts";

type Settings = Pick<Spec["ssh"], "user" | "port" | "key" | "passphrase" | "password" | "hostKey">;

export type JumpSettings = NonNullable<Spec["ssh"]["jump"]>;

interface Connection {
  readonly client: Client;
  readonly hostKey: Buffer;
}

const DEFAULT_KEYS = ["id_ed25519", "id_ecdsa", "id_rsa"];

/** Logs in to a plan's nodes and bastions over SSH. */
export class SshLogins {
  readonly #plan: Plan;
  readonly #knownHosts: KnownHosts;
  readonly #defaultKeys: readonly string[];
  /** Parsed keys are cached, since opening one that has a passphrase is slow on purpose. */
  readonly #parsed = new Map<string, ParsedKey | Error>();

  readonly #bastions = new Map<string, Promise<Connection>>();

  private constructor(plan: Plan, knownHosts: KnownHosts, defaultKeys: readonly string[]) {
    this.#plan = plan;
    this.#knownHosts = knownHosts;
    this.#defaultKeys = defaultKeys;
  }

  static async of(plan: Plan): Promise<SshLogins> {
    const folder = join(homedir(), ".ssh");
    const others = [join(folder, "known_hosts"), "/etc/ssh/ssh_known_hosts"];
    const keys = await Promise.all(DEFAULT_KEYS.map((name) => readFile(join(folder, name), "utf8").catch(() => "")));
    return new SshLogins(plan, await KnownHosts.read(join(kkctlHome(), "known_hosts"), others), keys.filter(Boolean));
  }

  async asRoot<Result>(node: PlanNode, work: (shell: RootShell) => Promise<Result>): Promise<Result> {
    const settings = { ...this.#plan.spec.ssh, ...node.ssh };
    const written = settings.sudoPassword ?? settings.password;
    const sudoPassword = written && textOf(written);
    if (node.address === "localhost") return work(await becomeRoot(executeLocally, sudoPassword));
    const jump = settings.jump && (await this.bastion(settings.jump));
    const { client } = await this.#connect(this.#loginFor(node.address, settings), settings.hostKey, jump?.client);
    try {
      return await work(await becomeRoot(executeOver(client), sudoPassword));
    } finally {
      client.end();
    }
  }

  /** Connects to a bastion. One connection serves every node behind it, until `close`. */
  bastion(jump: JumpSettings): Promise<Connection> {
    const connect = async (): Promise<Connection> => {
      const login = this.#loginFor(jump.host, jump);
      // The coordinator is given this login too, so it must not depend on a key that the plan does not name.
      return this.#connect(jump.key === undefined ? { ...login, keys: [] } : login, jump.hostKey);
    };
    const connection = this.#bastions.get(JSON.stringify(jump)) ?? connect();
    this.#bastions.set(JSON.stringify(jump), connection);
    return connection;
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#bastions.values()].map(async (bastion) => (await bastion).client.end()));
  }

  async #connect(login: SshLogin, hostKey: string | undefined, jump?: Client): Promise<Connection> {
    if (hostKey === undefined) return connectBy(login, this.#knownHosts.policyFor(login.host, login.port), jump);
    const pinned = hostKey.replace(/=+$/, "");
    const verify = (key: Buffer): void => {
      if (fingerprintOf(key) === pinned) return;
      const remedy = "If the host was rebuilt, put its new fingerprint in the plan.";
      throw changed(formatHostPort(login), key, `is not the plan's hostKey, ${pinned}`, remedy);
    };
    // A fingerprint does not say which of the host's keys it is of.
    let refusal: unknown;
    for (const type of HOST_KEY_TYPES) {
      try {
        return await connectBy(login, { preferredTypes: [type], verify }, jump);
      } catch (caught) {
        if (!(caught instanceof KkError && caught.code === "host-key-changed")) throw refusal ?? caught;
        refusal ??= caught;
      }
    }
    throw refusal;
  }

  #loginFor(host: string, { user = "root", port = 22, key, passphrase, password }: Settings): SshLogin {
    const login = { host, port, user, password: password && textOf(password) };
    const agentSocket = process.env.SSH_AUTH_SOCK || undefined;
    const parse = (text: string): ParsedKey | Error => this.#parse(text, passphrase && textOf(passphrase));
    if (key === undefined) {
      if (password !== undefined) return { ...login, keys: [] };
      const keys = this.#defaultKeys.map(parse).filter((found): found is ParsedKey => !(found instanceof Error));
      return { ...login, keys, agentSocket };
    }
    const parsed = parse(textOf(key));
    if (!(parsed instanceof Error)) return { ...login, keys: [parsed] };
    if (agentSocket && /no passphrase given/.test(parsed.message)) return { ...login, keys: [], agentSocket };
    throw new KkError({
      code: "input-unreadable",
      message: `the SSH key cannot be used: ${parsed.message}`,
      remedy: "Name a private key in `ssh.key`. If it has a passphrase, set `ssh.passphrase` or use ssh-agent.",
    });
  }

  #parse(text: string, passphrase: string | undefined): ParsedKey | Error {
    const name = JSON.stringify([text, passphrase]);
    const parsed = this.#parsed.get(name) ?? parsePrivateKey(text, passphrase);
    this.#parsed.set(name, parsed);
    return parsed;
  }
}

export async function withLogins<Result>(plan: Plan, work: (logins: SshLogins) => Promise<Result>): Promise<Result> {
  const logins = await SshLogins.of(plan);
  return work(logins).finally(() => logins.close());
}

async function connectBy(login: SshLogin, policy: HostKeyPolicy, jump: Client | undefined): Promise<Connection> {
  let hostKey: Buffer = Buffer.alloc(0);
  const verify = (key: Buffer): void => {
    policy.verify(key);
    hostKey = key;
  };
  const client = await connectSsh(login, { ...policy, verify }, jump);
  return { client, hostKey };
}
