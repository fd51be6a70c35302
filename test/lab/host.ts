import { createReadStream, existsSync, readFileSync, statSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import type { Readable } from "node:stream";
import { execa } from "execa";
import { toolsTree } from "./cache/debian.ts";
import { rootLayers, type Variant } from "./cache/rootfs.ts";
import { type CommandOptions, type CommandResult, runCommand, toArgv } from "./command.ts";
import { eventually } from "./eventually.ts";
import type { UserOptions } from "./provision.ts";
import { run, script } from "./shell.ts";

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
}

const ENVIRONMENT = { HOME: "/root", PATH: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin" };
const WRITE = 'mkdir -p "$(dirname "$1")" && cat >"$1" && chmod "$2" "$1"';

/** A machine with its own systemd, sshd, address and disk. `Lab.up` makes one. */
export class Host {
  readonly address: string;
  readonly address6: string;
  readonly sshPort: number;
  private readonly netns: string;
  private launcher: string | undefined;
  private firewall = "";

  constructor(
    private readonly labDir: string,
    readonly name: string,
    readonly octet: number,
    readonly options: HostOptions,
  ) {
    this.address = `10.99.0.${octet}`;
    this.address6 = `fd00:99::${octet}`;
    this.sshPort = options.sshPort ?? 22;
    this.netns = `/run/netns/${basename(labDir)}.${name}`;
  }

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
  entry({ env, cwd = "/" }: Pick<CommandOptions, "env" | "cwd"> = {}): string[] {
    const pid = this.initPid();
    if (!pid) throw new Error(`${this.name} is not running`);
    const variables = Object.entries({ ...ENVIRONMENT, ...env }).flatMap(([key, value]) =>
      value === undefined ? [] : `${key}=${value}`,
    );
    const enter = ["nsenter", "--target", pid, "--all", "--root", "--wd"];
    return [...enter, "/usr/bin/env", "-i", "-C", cwd, ...variables, "/run/lab/confine"];
  }

  /** Boots the host from its disk, and waits for systemd to have started its units. */
  async powerOn(): Promise<void> {
    if (this.initPid()) return;
    await this.powerOff(); // a host that shut itself down leaves its network behind
    const layers = await rootLayers(this.options.variant ?? "bare", this.options.packages);
    this.launcher = await this.control("start", String(this.octet), layers.join(":"));
    if (this.firewall) await this.applyFirewall();
    let state = "";
    await eventually(async () => {
      if (!existsSync(`/proc/${this.launcher}`)) return true;
      state = await this.output(["systemctl", "is-system-running", "--wait"], { check: false, timeout: 120_000 });
      return /^(running|degraded)$/.test(state);
    }).catch(() => undefined);
    if (!/^(running|degraded)$/.test(state)) {
      const log = await readFile(join(this.labDir, "hosts", this.name, "console.log"), "utf8");
      throw new Error(`${this.name} did not boot (${state || "no answer from systemd"})\n${log}`);
    }
  }

  /** Kills every process at once and drops the network state. The disk stays. */
  async powerOff(): Promise<void> {
    await this.control("stop");
    this.launcher = undefined;
  }

  /** Silently drops all traffic with these hosts or IPv4 addresses, or with everyone if none is given. */
  async partition(...peers: (Host | string)[]): Promise<void> {
    const addresses = peers.map((peer) => (typeof peer === "string" ? peer : peer.address)).join(", ");
    const match = (field: string): string => (addresses ? `ip ${field} { ${addresses} }` : "");
    this.firewall += `table inet lab_partition {
      chain arriving { type filter hook prerouting priority -500; iifname eth0 ${match("saddr")} drop; }
      chain leaving { type filter hook postrouting priority 500; oifname eth0 ${match("daddr")} drop; }
    }\n`;
    await this.applyFirewall();
  }

  async heal(): Promise<void> {
    this.firewall = "";
    await this.applyFirewall();
  }

  private async applyFirewall(): Promise<void> {
    if (!this.launcher) return;
    const rules = `add table inet lab_partition\ndelete table inet lab_partition\n${this.firewall}`;
    await run(["nsenter", `--net=${this.netns}`, "chroot", await toolsTree(), "/usr/sbin/nft", rules]);
  }

  private control(action: string, ...args: string[]): Promise<string> {
    return run(["bash", script("host.sh"), action, this.labDir, this.name, ...args]);
  }

  /** An id counts only in the host's network and root: entering any other process would mean the machine's files. */
  initPid(): string | undefined {
    try {
      const pid = readFileSync(`/proc/${this.launcher}/task/${this.launcher}/children`, "utf8").trim();
      const isOurs = statSync(`/proc/${pid}/ns/net`).ino === statSync(this.netns).ino;
      return isOurs && existsSync(`/proc/${pid}/root/run/lab/ready`) ? pid : undefined;
    } catch {
      return undefined;
    }
  }
}
