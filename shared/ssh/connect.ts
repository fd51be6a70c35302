import { createHash, createPrivateKey } from "node:crypto";
import type { Duplex } from "node:stream";
import ssh2, { type AnyAuthMethod, type Client, type ParsedKey, type ServerHostKeyAlgorithm } from "ssh2";
import { KkError, messageOf } from "../errors.ts";
import { formatHostPort } from "../values/host.ts";

export interface SshLogin {
  readonly host: string;
  readonly port: number;
  readonly user: string;
  readonly keys: readonly ParsedKey[];
  readonly agentSocket?: string;
  readonly password?: string;
}

export interface HostKeyPolicy {
  /** Types of key to ask for first, such as `ssh-ed25519`. */
  readonly preferredTypes: readonly string[];
  /** Throws to refuse the host, before any credential is offered to it. */
  verify(key: Buffer): void;
}

export const HOST_KEY_TYPES = [
  "ssh-ed25519",
  "ecdsa-sha2-nistp256",
  "ecdsa-sha2-nistp384",
  "ecdsa-sha2-nistp521",
  "ssh-rsa",
] as const;

const LOGIN_TIMEOUT_MS = 30_000;
const FORWARD_TIMEOUT_MS = 10_000;

export function fingerprintOf(key: Buffer): string {
  return `SHA256:${createHash("sha256").update(key).digest("base64").replace(/=+$/, "")}`;
}

/** The type of a public key, such as `ssh-ed25519`. */
export function typeOfKey(key: Buffer): string {
  return key.toString("latin1", 4, 4 + key.readUInt32BE(0)).replace(/[^\w@.-]/g, "");
}

/** Parses a private key. It returns an Error, which quotes none of the key, if that cannot be used. */
export function parsePrivateKey(text: string, passphrase: string | undefined): ParsedKey | Error {
  const parsed = ssh2.utils.parseKey(text, passphrase);
  if (!(parsed instanceof Error)) return parsed.isPrivateKey() ? parsed : new Error("it is a public key");
  try {
    const key = createPrivateKey({ key: text, passphrase }); // PKCS #8, which ssh2 does not read
    return ssh2.utils.parseKey(key.export({ type: key.asymmetricKeyType === "ec" ? "sec1" : "pkcs1", format: "pem" }));
  } catch {
    return parsed;
  }
}

/** Logs in, through `jump` if one is given. The caller ends the client. */
export async function connectSsh(login: SshLogin, policy: HostKeyPolicy, jump?: Client): Promise<Client> {
  const sock = jump && (await forward(jump, login.host, login.port));
  const client = new ssh2.Client();
  return new Promise((resolve, reject) => {
    const fail = (caught: unknown): void => {
      reject(caught instanceof KkError ? caught : explain(login, caught));
      client.destroy();
      sock?.destroy();
    };
    client.on("error", (error) => {
      if (error.level !== "agent") fail(error); // after a dead ssh-agent, the next method is tried
    });
    client.once("close", () => fail(new Error("the connection was closed")));
    client.once("ready", () => resolve(client.setNoDelay(true)));
    client.connect({
      host: login.host,
      port: login.port,
      sock,
      username: login.user,
      readyTimeout: LOGIN_TIMEOUT_MS,
      keepaliveInterval: 15_000,
      keepaliveCountMax: 4,
      algorithms: { serverHostKey: hostKeyAlgorithms(policy.preferredTypes) },
      authHandler: methodsOf(login),
      hostVerifier: (key: Buffer): boolean => {
        try {
          policy.verify(key);
          return true;
        } catch (caught) {
          reject(caught);
          return false;
        }
      },
    });
  });
}

/** A TCP connection that the jump host makes. */
export function forward(jump: Client, host: string, port: number): Promise<Duplex> {
  return new Promise((resolve, reject) => {
    const refuse = (cause: string): void => {
      clearTimeout(timer);
      const message = `the jump host cannot reach ${formatHostPort({ host, port })}: ${cause}`;
      const remedy = "Check the node's address, and AllowTcpForwarding in the jump host's sshd_config.";
      reject(new KkError({ code: "unreachable", message, remedy }));
    };
    let late = false;
    const timer = setTimeout(() => {
      late = true;
      refuse("no answer");
    }, FORWARD_TIMEOUT_MS);
    try {
      jump.forwardOut("127.0.0.1", 0, host, port, (error, stream) => {
        if (error) return refuse(error.message);
        clearTimeout(timer);
        if (late) stream.destroy();
        else resolve(stream);
      });
    } catch (caught) {
      refuse(messageOf(caught));
    }
  });
}

function hostKeyAlgorithms(preferred: readonly string[]): ServerHostKeyAlgorithm[] {
  const rank = (type: string): number => (preferred.includes(type) ? 0 : 1);
  return HOST_KEY_TYPES.toSorted((a, b) => rank(a) - rank(b)).flatMap((type): ServerHostKeyAlgorithm[] =>
    type === "ssh-rsa" ? ["rsa-sha2-512", "rsa-sha2-256"] : [type],
  );
}

function methodsOf({ user: username, keys, agentSocket, password }: SshLogin): AnyAuthMethod[] {
  const methods: AnyAuthMethod[] = agentSocket ? [{ type: "agent", username, agent: agentSocket }] : [];
  methods.push(...keys.map((key) => ({ type: "publickey", username, key }) as const));
  if (password === undefined) return [...methods, { type: "none", username }];
  return [
    ...methods,
    { type: "password", username, password },
    {
      type: "keyboard-interactive",
      username,
      prompt: (_name, _instructions, _language, prompts, finish) =>
        finish(prompts.map(({ echo }) => (echo ? "" : password))),
    },
  ];
}

function explain(login: SshLogin, caught: unknown): KkError {
  const address = formatHostPort(login);
  if (caught instanceof Error && "level" in caught && caught.level === "client-authentication") {
    const tried = [login.agentSocket && "ssh-agent", login.keys.length > 0 && "key", login.password && "password"];
    return new KkError({
      code: "ssh-failed",
      message: `${address} refused the login of ${login.user} (tried: ${tried.filter(Boolean).join(", ") || "nothing"})`,
      remedy: "Check `user`, and `key` or `password`, under `ssh` in the plan.",
    });
  }
  const remedy = "Check that the host is up, and its `address` and `ssh.port` in the plan.";
  return new KkError({ code: "unreachable", message: `no SSH at ${address}: ${messageOf(caught)}`, remedy });
}
