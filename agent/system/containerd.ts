import { posix } from "node:path";
import { PLANNED_MARK, respellHostsToml } from "../../shared/containerd/hosts-toml.ts";
import { CONFIG_FILE, CONTAINERD_UNIT, HOSTS_FOLDER, sparesContainers } from "../../shared/containerd/names.ts";
import { criPath } from "../../shared/containerd/settings.ts";
import { stringAt, type Table } from "../../shared/containerd/tables.ts";
import { KkError } from "../../shared/errors.ts";
import { parseVersion } from "../../shared/values/version.ts";
import type { ReadContext, ReadHost } from "../host/host.ts";
import { dependentUnits, observeUnit, parseProperties, type UnitProperties, unitStatuses } from "./systemd.ts";

/** Those of containerd's flags that name a path. They win over its files. */
type Flags = Readonly<Partial<Record<"config" | "root" | "state", string>>>;

/** containerd's systemd unit. */
export interface Unit {
  readonly active: boolean;
  /** The unit's KillMode, which is empty if there is no such unit. */
  readonly killMode: string;
  readonly program?: string;
  readonly configPath: string;
  readonly flags: Flags;
  /** Its command line has variables, or starts containerd through another program. */
  readonly indirect: boolean;
  /** The main process's id, which is zero unless it runs. */
  readonly pid: number;
}

/** Reads containerd's unit. Where the unit's command line hides the flags, they come from the running process. */
export async function readUnit(host: ReadHost): Promise<Unit> {
  const unit = await configuredUnit(host);
  const flags = unit.indirect && (await runningFlags(host, unit));
  return flags ? { ...unit, flags, configPath: flags.config ?? CONFIG_FILE } : unit;
}

/** Reads containerd's unit as systemd alone describes it. */
export async function configuredUnit(host: ReadHost): Promise<Unit> {
  return unitFrom(parseProperties((await observeUnit(CONTAINERD_UNIT, host)).stdout));
}

/** Describes containerd's unit by its PROCESS_PROPERTIES. */
export function unitFrom(field: UnitProperties): Unit {
  const [program, flags] = [/path=(\S+)/.exec(field("ExecStart"))?.[1], flagsIn(field("ExecStart"))];
  return {
    active: field("ActiveState") === "active",
    killMode: field("LoadState") === "loaded" ? field("KillMode") : "",
    program,
    flags,
    configPath: flags.config ?? CONFIG_FILE,
    indirect: field("ExecStart").includes("$") || !program?.endsWith("/containerd"),
    pid: Number(field("MainPID")),
  };
}

/** Reads the flags of the running containerd, or gives undefined unless it runs. */
export async function runningFlags(host: ReadHost, { pid }: Unit): Promise<Flags | undefined> {
  const argv = pid ? await host.readText(`/proc/${pid}/cmdline`).catch(() => undefined) : undefined;
  return argv ? flagsIn(argv.replaceAll("\0", " ")) : undefined;
}

function flagsIn(commandLine: string): Flags {
  const flag = (name: string): string | undefined => new RegExp(` --?${name}[= ](/\\S+)`).exec(commandLine)?.[1];
  return { config: flag("c(?:onfig)?"), root: flag("root"), state: flag("state") };
}

/** Reads the variables that the unit's process started with. */
export async function environmentOf(host: ReadHost, { pid }: Pick<Unit, "pid">): Promise<Record<string, string>> {
  const variables = ((await host.readText(`/proc/${pid}/environ`)) ?? "").split("\0");
  return Object.fromEntries(variables.map((pair) => [pair.split("=", 1)[0], pair.slice(pair.indexOf("=") + 1)]));
}

/** Throws if a restart of containerd would stop Docker's containers, as it does with Docker's older units. */
export async function refuseDockerRestart(context: ReadContext): Promise<void> {
  const docker = (await dependentUnits(CONTAINERD_UNIT, context)).filter((name) => name === "docker.service");
  if (!(await unitStatuses(docker, context)).some(({ up }) => up)) return;
  if (/"live-restore"\s*:\s*true/.test((await context.host.readText("/etc/docker/daemon.json")) ?? "")) return;
  throw new KkError({
    code: "host-unsupported",
    message: "containerd needs a restart, which would restart Docker too and stop its containers",
    remedy: 'Set "live-restore": true in /etc/docker/daemon.json and reload Docker, or stop Docker first.',
  });
}

/** Throws if the unit's KillMode would make a restart stop the containers. */
export function requireSafeRestart({ active, killMode }: Unit): void {
  if (!active || sparesContainers(killMode)) return;
  throw new KkError({
    code: "host-unsupported",
    message: `containerd needs a restart, which would stop its containers: its unit has KillMode=${killMode}`,
    remedy: "Remove that setting from the drop-ins that `systemctl cat containerd` shows.",
  });
}

/** A containerd program on the node. */
export interface Installed {
  readonly binary: string;
  readonly version: string;
}

/** Finds the containerd that the unit runs, which need not be the first on PATH. */
export async function installedContainerd(host: ReadHost, unit: Unit): Promise<Installed | undefined> {
  const binary = unit.program?.endsWith("/containerd") ? unit.program : await host.which("containerd");
  const version = await versionOf(host, binary);
  return binary && version ? { binary, version } : undefined;
}

/** Gives a program's version by the numbers alone, as Linux distributions add suffixes such as `~ds1`. */
export async function versionOf(host: ReadHost, program: string | undefined): Promise<string | undefined> {
  if (!program) return undefined;
  return /\sv?(\d+\.\d+\.\d+)/.exec(await host.versionText(program))?.[1];
}

/** Lists the folders in which a configuration looks for hosts.toml files. */
export function hostsFoldersOf(config: Table): string[] {
  const list = stringAt(config, criPath(config, "registry", "config_path"));
  return list.split(":").flatMap((folder) => (folder.startsWith("/") ? [posix.resolve(folder)] : []));
}

/** Spells a registry's folder as `host_port_`, which containerd prefers to `host:port`. */
export function portlessName(registry: string): string {
  return registry.replace(/:(\d+)$/, "_$1_");
}

/**
 * Respells a planned hosts.toml with an IPv6 address for the containerd that is installed now. The coordinator cannot
 * know which that is where an earlier step installs its package. Any other file stays as it is.
 */
export async function spelledForContainerd(path: string, content: Uint8Array, host: ReadHost): Promise<Uint8Array> {
  if (host.confined || !path.startsWith(`${HOSTS_FOLDER}/`)) return content;
  const text = Buffer.from(content).toString();
  if (!text.startsWith(PLANNED_MARK) || !text.includes("://[")) return content;
  const installed = await installedContainerd(host, await configuredUnit(host));
  return installed ? Buffer.from(respellHostsToml(text, parseVersion(installed.version))) : content;
}
