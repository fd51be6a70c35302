import { createReadStream } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { execa } from "execa";
import { toolsTree } from "./cache/debian.ts";
import type { Variant } from "./cache/rootfs.ts";
import type { Arch } from "./cache/virtual.ts";
import { type CommandOptions, type CommandResult, runCommand, toArgv } from "./command.ts";
import type { UserOptions } from "./provision.ts";
import { run } from "./shell.ts";

export interface HostOptions {
  /** The default, "bare", has no containerd, iptables or Node.js. */
  variant?: Variant;
  /** Debian packages that it has beyond those of its variant. */
  packages?: string[];
  /** The last part of the address. By default hosts count up from 11. */
  octet?: number;
  hostname?: string;
  sshPort?: number;
  /** A user beside root, whom `labPlan` then logs in as. */
  user?: UserOptions;
  /** Makes it a virtual machine with a kernel of its own. */
  virtual?: true | VirtualOptions;
}

export interface VirtualOptions {
  /** An arm64 host has no variant and no further packages. */
  arch?: Arch;
  /** More words for the kernel's command line. */
  kernelArguments?: string[];
}

/** Where a command runs on the host, and with which variables. */
export type Surroundings = Pick<CommandOptions, "env" | "cwd">;

const ENVIRONMENT = { HOME: "/root", PATH: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin" };
const WRITE = 'mkdir -p "$(dirname "$1")" && cat >"$1" && chmod "$2" "$1"';

/** A machine with its own systemd, sshd, address and disk. `Lab.up` makes one. */
export abstract class Host {
  readonly address: string;
  readonly address6: string;
  readonly sshPort: number;
  protected readonly dir: string;
  /** The sets of addresses that it is cut off from. An empty set stands for everyone. */
  protected partitions: string[][] = [];

  constructor(
    protected readonly labDir: string,
    readonly name: string,
    readonly octet: number,
    readonly options: HostOptions,
  ) {
    this.address = `10.99.0.${octet}`;
    this.address6 = `fd00:99::${octet}`;
    this.sshPort = options.sshPort ?? 22;
    this.dir = join(labDir, "hosts", name);
  }

  /** Boots the host from its disk, and waits for systemd to have started its units. */
  abstract powerOn(): Promise<void>;

  /** Kills every process at once and drops the network state. The disk stays. */
  abstract powerOff(): Promise<void>;

  /** The words that lead from this machine to the host, and then run `argv`. */
  protected abstract enter(argv: string[]): string[];

  protected abstract applyPartitions(): Promise<void>;

  /** Runs a command as root: an argument vector, or a string for bash. */
  async exec(command: string | string[], { env, cwd, ...options }: CommandOptions = {}): Promise<CommandResult> {
    return runCommand(this.name, this.entry({ env, cwd }), toArgv(command), options);
  }

  /** The standard output of a command that must succeed. */
  async output(command: string | string[], options?: CommandOptions): Promise<string> {
    return (await this.exec(command, options)).stdout;
  }

  async readFile(path: string): Promise<string> {
    const [program = "", ...args] = [...this.entry(), "cat", path];
    return (await execa(program, args, { stripFinalNewline: false })).stdout;
  }

  async writeFile(path: string, content: string | Uint8Array | Readable, mode = 0o644): Promise<void> {
    await this.exec(["sh", "-c", WRITE, "sh", path, mode.toString(8)], { input: content });
  }

  /** Copies a file of this machine to the host, with its mode. */
  async copyIn(source: string, path: string): Promise<void> {
    const { mode } = await stat(source);
    await this.writeFile(path, createReadStream(source), mode & 0o777);
  }

  async exists(path: string): Promise<boolean> {
    return (await this.exec(["test", "-e", path], { check: false })).exitCode === 0;
  }

  /** The words to put before a command to run it on the host, for callers that spawn it themselves. */
  entry({ env, cwd = "/" }: Surroundings = {}): string[] {
    const variables = Object.entries({ ...ENVIRONMENT, ...env }).flatMap(([key, value]) =>
      value === undefined ? [] : `${key}=${value}`,
    );
    return this.enter(["/usr/bin/env", "-i", "-C", cwd, ...variables]);
  }

  /** Silently drops all traffic with these hosts or IPv4 addresses, or with everyone if none is given. */
  async partition(...peers: (Host | string)[]): Promise<void> {
    this.partitions.push(peers.map((peer) => (typeof peer === "string" ? peer : peer.address)));
    await this.applyPartitions();
  }

  async heal(): Promise<void> {
    this.partitions = [];
    await this.applyPartitions();
  }

  /** The nftables rules that drop the packets of `link` whose `field` is cut off. */
  protected drops(link: string, field: "saddr" | "daddr"): string {
    const match = (peers: string[]): string => (peers.length > 0 ? `ip ${field} { ${peers.join(", ")} }` : "");
    return this.partitions.map((peers) => `${link} ${match(peers)} drop;`).join(" ");
  }

  protected async replaceTable(netns: string, table: string, chains: string): Promise<void> {
    const rules = `add table ${table}\ndelete table ${table}\n${this.partitions.length > 0 ? `table ${table} { ${chains} }` : ""}`;
    await run(["nsenter", `--net=${netns}`, "chroot", await toolsTree(), "/usr/sbin/nft", rules]);
  }

  /** What systemd says once it has started its units, or nothing if it cannot be asked yet. */
  protected bootState(timeout: number): Promise<string> {
    return this.output(["systemctl", "is-system-running", "--wait"], { check: false, timeout });
  }

  protected async requireBooted(state: string): Promise<void> {
    if (isBooted(state)) return;
    const log = await readFile(join(this.dir, "console.log"), "utf8");
    throw new Error(`${this.name} did not boot (${state || "no answer from systemd"})\n${log}`);
  }
}

export const isBooted = (state: string): boolean => /^(running|degraded)$/.test(state);
