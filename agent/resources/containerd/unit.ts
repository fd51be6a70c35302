import { CONFIG_FILE, CONTAINERD_UNIT, sparesContainers } from "../../../shared/containerd/names.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Host } from "../../host/host.ts";
import type { ReadContext } from "../resource.ts";
import { STATUS_PROPERTIES, unitStatuses } from "../service/systemd.ts";

/** Those of containerd's flags that name a path. They win over its files. */
type Flags = Readonly<Partial<Record<"config" | "root" | "state", string>>>;

export interface Unit {
  readonly active: boolean;
  /** Empty if there is no such unit. */
  readonly killMode: string;
  readonly program?: string;
  readonly configPath: string;
  readonly flags: Flags;
  /** Its command line has variables, or starts containerd through another program. */
  readonly indirect: boolean;
  /** Zero unless it runs. */
  readonly pid: number;
}

const PROPERTIES = [...STATUS_PROPERTIES, "KillMode", "ExecStart", "MainPID"];

/** Empty if systemd does not answer. */
export async function showUnit(host: Host): Promise<string> {
  const argv = ["systemctl", "show", `--property=${PROPERTIES.join(",")}`, CONTAINERD_UNIT];
  return (await host.tryRun(argv, { timeoutMs: 60_000 })).stdout;
}

export async function readUnit(host: Host, shownUnits?: ReadContext["shownUnits"]): Promise<Unit> {
  const unit = parseUnit(shownUnits?.get(CONTAINERD_UNIT) ?? (await showUnit(host)));
  const flags = unit.indirect && (await runningFlags(host, unit));
  return flags ? { ...unit, flags, configPath: flags.config ?? CONFIG_FILE } : unit;
}

/** Undefined unless it runs. */
export async function runningFlags(host: Host, { pid }: Unit): Promise<Flags | undefined> {
  const argv = pid ? await host.readText(`/proc/${pid}/cmdline`).catch(() => undefined) : undefined;
  return argv ? flagsIn(argv.replaceAll("\0", " ")) : undefined;
}

function flagsIn(commandLine: string): Flags {
  const flag = (name: string): string | undefined => new RegExp(` --?${name}[= ](/\\S+)`).exec(commandLine)?.[1];
  return { config: flag("c(?:onfig)?"), root: flag("root"), state: flag("state") };
}

export function parseUnit(shown: string): Unit {
  const field = (name: string): string => new RegExp(`^${name}=(.*)$`, "m").exec(shown)?.[1] ?? "";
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

/** The variables that the unit's process started with. */
export async function environmentOf(host: Host, { pid }: Unit): Promise<Record<string, string>> {
  const variables = ((await host.readText(`/proc/${pid}/environ`)) ?? "").split("\0");
  return Object.fromEntries(variables.map((pair) => [pair.split("=", 1)[0], pair.slice(pair.indexOf("=") + 1)]));
}

/** Docker's older units follow a restart of containerd, and Docker then stops its containers. */
export async function refuseDockerRestart(context: ReadContext): Promise<void> {
  // Never from an earlier look: other units come and go with no sign on this one.
  const argv = ["systemctl", "show", "--value", "--property=RequiredBy,BoundBy,ConsistsOf", CONTAINERD_UNIT];
  const { stdout: followers } = await context.host.run(argv, { signal: context.signal, timeoutMs: 60_000 });
  const docker = followers.split(/\s+/).filter((name) => name === "docker.service");
  if (!(await unitStatuses(docker, context)).some(({ up }) => up)) return;
  if (/"live-restore"\s*:\s*true/.test((await context.host.readText("/etc/docker/daemon.json")) ?? "")) return;
  throw new KkError({
    code: "host-unsupported",
    message: "containerd needs a restart, which would restart Docker too and stop its containers",
    remedy: 'Set "live-restore": true in /etc/docker/daemon.json and reload Docker, or stop Docker first.',
  });
}

export function requireSafeRestart({ active, killMode }: Unit): void {
  if (!active || sparesContainers(killMode)) return;
  throw new KkError({
    code: "host-unsupported",
    message: `containerd needs a restart, which would stop its containers: its unit has KillMode=${killMode}`,
    remedy: "Remove that setting from the drop-ins that `systemctl cat containerd` shows.",
  });
}
