import { randomBytes } from "node:crypto";
import { mkdir, mkdtemp, readdir } from "node:fs/promises";
import type { Server, Socket } from "node:net";
import { basename, join } from "node:path";
import { execa, type ResultPromise } from "execa";
import { cacheRoot } from "./cache/store.ts";
import { type CommandOptions, type CommandResult, runCommand, toArgv } from "./command.ts";
import type { Host, HostOptions } from "./host.ts";
import { type Lock, takeClusterLock, takeLock } from "./lock.ts";
import { installTools, whyNoLab } from "./machine.ts";
import { NamespaceHost } from "./namespace-host.ts";
import { addUser, makeSshKey, writeIdentity } from "./provision.ts";
import { servePackages } from "./services/packages.ts";
import { lazy, run, say, script } from "./shell.ts";
import { type Listener, Sockets } from "./sockets.ts";
import { OPERATOR_ADDRESS } from "./versions.ts";
import { VirtualHost } from "./virtual-host.ts";

const FIRST_OCTET = 11;

/** A private 10.99.0.0/24 with no route out, and the hosts and services on it. */
export class Lab {
  readonly name: string;
  readonly address = OPERATOR_ADDRESS;
  readonly isolated = true;
  /** The private key that root accepts on every host. */
  readonly sshKey: string;
  /** The words to put before a command to run it at 10.99.0.1, on this machine's files. */
  readonly entry: string[];
  readonly hosts: Host[] = [];
  private readonly sockets: Sockets;
  private readonly startPackages = lazy(() => servePackages(this));

  constructor(
    readonly dir: string,
    private readonly publicKey: string,
    private readonly locks: Lock[],
  ) {
    this.name = basename(dir);
    this.sshKey = join(dir, "ssh-key");
    this.entry = ["nsenter", `--net=/run/netns/${this.name}`];
    this.sockets = new Sockets(this.entry);
  }

  /** Makes and boots a host. Calls may overlap; addresses follow their order. */
  async up(name: string, options: HostOptions = {}): Promise<Host> {
    if (!/^[a-z0-9][a-z0-9-]*$/i.test(name)) throw new Error(`Name hosts with letters, digits and hyphens: ${name}`);
    const octet = options.octet ?? Math.max(FIRST_OCTET - 1, ...this.hosts.map((host) => host.octet)) + 1;
    const rival = this.hosts.find((host) => host.name === name || host.octet === octet);
    if (rival) throw new Error(`The lab already has ${rival.name} at ${rival.address}`);
    const host = new (options.virtual ? VirtualHost : NamespaceHost)(this.dir, name, octet, options);
    this.hosts.push(host);
    await writeIdentity(join(this.dir, "hosts", name, "upper"), host, this.publicKey);
    await Promise.all([host.powerOn(), this.startPackages()]);
    if (options.user) await addUser(host, options.user);
    return host;
  }

  /** Powers a host off and discards its disk, which frees its name and address. */
  async remove(host: Host): Promise<void> {
    await host.powerOff();
    await run(["rm", "-rf", "--one-file-system", join(this.dir, "hosts", host.name)]);
    this.hosts.splice(0, Infinity, ...this.hosts.filter((other) => other !== host));
  }

  /** Runs a command at 10.99.0.1: an argument vector, or a string for bash. */
  exec(command: string | string[], options: CommandOptions = {}): Promise<CommandResult> {
    return runCommand(this.address, this.entry, toArgv(command), options);
  }

  /** Starts a process at 10.99.0.1 that ends with the lab at the latest. Its promise never rejects. */
  spawn(argv: string[], options: Pick<CommandOptions, "env" | "cwd"> = {}): ResultPromise<{ reject: false }> {
    const [program = "", ...args] = [...this.entry, ...argv];
    return execa(program, args, { ...options, reject: false });
  }

  /** Makes a net, tls, http or https server of this process listen in the lab. Port 0 picks a free one. */
  listen(server: Server, port = 0, address: string = this.address): Promise<Listener> {
    return this.sockets.listen(server, address, port);
  }

  /** Connects from 10.99.0.1. */
  dial(address: string, port: number): Promise<Socket> {
    return this.sockets.dial(address, port);
  }

  /** Opens a port on this process's 127.0.0.1 that leads to `address:port`, for clients that take no socket. */
  forward(address: string, port: number): Promise<Listener> {
    return this.sockets.forward(address, port);
  }

  /** A new folder that goes with the lab. */
  tempDir(prefix = "tmp"): Promise<string> {
    return mkdtemp(join(this.dir, `${prefix}-`));
  }

  /** Ends every process in the lab and removes it. The same happens when this process ends, however it does. */
  async destroy(): Promise<void> {
    await this.sockets.close();
    for (const lock of this.locks.splice(0)) await lock.release();
  }
}

const destroyCommand = (dir: string): string[] => ["bash", script("host.sh"), "destroy", dir];

/** Removes labs whose lock nobody holds: those whose clean-up was killed along with their owner. */
async function sweep(labs: string): Promise<void> {
  for (const entry of await readdir(labs, { withFileTypes: true })) {
    if (!entry.isDirectory()) continue;
    const dir = join(labs, entry.name);
    const args = ["--nonblock", "--conflict-exit-code=0", `${dir}.lock`, ...destroyCommand(dir)];
    await run(["flock", ...args]).catch((error: Error) => say(`cannot remove ${dir}: ${error.message}`));
  }
}

/** With `cluster`, waits for the machine-wide cluster lock and holds it until the lab is destroyed. */
export async function createLab({ cluster = false }: { cluster?: boolean } = {}): Promise<Lab> {
  const obstacle = whyNoLab();
  if (obstacle) throw new Error(`Cannot make a lab: ${obstacle}`);
  await installTools();
  const labs = join(await cacheRoot(), "labs");
  await mkdir(labs, { recursive: true });
  await sweep(labs);

  const dir = join(labs, `kklab-${randomBytes(4).toString("hex")}`);
  const locks = cluster ? [await takeClusterLock()] : [];
  try {
    locks.unshift(await takeLock(`${dir}.lock`, dir, destroyCommand(dir)));
    await mkdir(dir, { mode: 0o700 });
    await run(["bash", script("host.sh"), "network", dir]);
    return new Lab(dir, await makeSshKey(join(dir, "ssh-key")), locks);
  } catch (error) {
    for (const lock of locks) await lock.release();
    throw error;
  }
}
