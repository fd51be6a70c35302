import { createHmac } from "node:crypto";
import { appendFileSync, mkdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { KkError } from "../../shared/errors.ts";
import { fingerprintOf, type HostKeyPolicy, typeOfKey } from "../../shared/ssh/connect.ts";
import { quoted } from "../../shared/words.ts";

interface Entry {
  readonly file: string;
  readonly revoked: boolean;
  readonly hosts: string;
  readonly type: string;
  readonly key: Buffer;
}

/**
 * The known SSH host keys. OpenSSH's files are only read, and a key that is seen first is added to kkctl's own file.
 */
export class KnownHosts {
  readonly #ownFile: string;
  readonly #entries: Entry[];

  private constructor(ownFile: string, entries: Entry[]) {
    this.#ownFile = ownFile;
    this.#entries = entries;
  }

  static async read(ownFile: string, otherFiles: readonly string[]): Promise<KnownHosts> {
    const read = async (file: string): Promise<Entry[]> => parse(file, await readFile(file, "utf8").catch(() => ""));
    return new KnownHosts(ownFile, (await Promise.all([...otherFiles, ownFile].map(read))).flat());
  }

  policyFor(host: string, port: number): HostKeyPolicy {
    const name = port === 22 ? host : `[${host}]:${port}`;
    const entries = (): Entry[] => this.#entries.filter(({ hosts }) => matches(hosts, name));
    return {
      preferredTypes: entries().flatMap(({ revoked, type }) => (revoked ? [] : type)),
      verify: (key: Buffer): void => {
        const found = entries();
        const revoked = found.find((entry) => entry.revoked && entry.key.equals(key));
        if (revoked) throw changed(name, key, `is revoked in ${revoked.file}`, "Give the host a new key.");
        const known = found.filter((entry) => !entry.revoked);
        if (known.some((entry) => entry.key.equals(key))) return;
        const [other] = known;
        if (other) {
          const remedy = `If the host was rebuilt, run: ssh-keygen -R ${quoted(name)} -f ${quoted(other.file)}`;
          throw changed(name, key, `is not the one in ${other.file}`, remedy);
        }
        this.#remember(name, key);
      },
    };
  }

  #remember(name: string, key: Buffer): void {
    const type = typeOfKey(key);
    mkdirSync(dirname(this.#ownFile), { recursive: true, mode: 0o700 });
    appendFileSync(this.#ownFile, `${name} ${type} ${key.toString("base64")}\n`, { mode: 0o600 });
    this.#entries.push({ file: this.#ownFile, revoked: false, hosts: name, type, key });
  }
}

export function changed(name: string, key: Buffer, why: string, remedy: string): KkError {
  const message = `the SSH host key of ${name}, ${fingerprintOf(key)}, ${why}`;
  return new KkError({ code: "host-key-changed", message, remedy });
}

function parse(file: string, text: string): Entry[] {
  return text.split("\n").flatMap((line) => {
    const [, marker, hosts, type, key] = /^\s*(?:(@\S+)\s+)?([^#\s]\S*)\s+(\S+)\s+(\S+)/.exec(line) ?? [];
    if (!hosts || !type || !key || (marker && marker !== "@revoked")) return [];
    return { file, revoked: marker === "@revoked", hosts, type, key: Buffer.from(key, "base64") };
  });
}

function matches(hosts: string, name: string): boolean {
  const [, salt, hash] = /^\|1\|([^|]+)\|(.+)$/.exec(hosts) ?? [];
  if (salt) return createHmac("sha1", Buffer.from(salt, "base64")).update(name).digest("base64") === hash;
  const fitting = hosts.split(",").filter((pattern) => fits(pattern.replace(/^!/, "").toLowerCase(), name));
  return fitting.length > 0 && !fitting.some((pattern) => pattern.startsWith("!"));
}

function fits(pattern: string, name: string): boolean {
  if (!/[*?]/.test(pattern)) return pattern === name;
  const expression = pattern.replace(/[^\w*?]/g, "\\$&").replace(/[*?]/g, (wild) => (wild === "*" ? ".*" : "."));
  return new RegExp(`^${expression}$`).test(name);
}
