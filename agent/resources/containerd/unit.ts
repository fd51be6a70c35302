import { CONFIG_FILE, CONTAINERD_UNIT, sparesContainers } from "../../../shared/containerd/names.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Host } from "../../host/host.ts";
import type { ReadContext } from "../resource.ts";
import { STATUS_PROPERTIES, unitStatuses } from "../service/systemd.ts";

export interface Unit {
  readonly active: boolean;
  /** Empty if there is no such unit. */
  readonly killMode: string;
  readonly program?: string;
  readonly configPath: string;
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
  return parseUnit(shownUnits?.get(CONTAINERD_UNIT) ?? (await showUnit(host)));
}

export function parseUnit(shown: string): Unit {
  const field = (name: string): string => new RegExp(`^${name}=(.*)$`, "m").exec(shown)?.[1] ?? "";
  return {
    active: field("ActiveState") === "active",
    killMode: field("LoadState") === "loaded" ? field("KillMode") : "",
    program: /path=(\S+)/.exec(field("ExecStart"))?.[1],
    configPath: / --?c(?:onfig)?[= ](\/\S+)/.exec(field("ExecStart"))?.[1] ?? CONFIG_FILE,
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
