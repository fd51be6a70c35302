import { CONTAINERD_UNIT } from "../../shared/containerd/names.ts";
import { KkError } from "../../shared/errors.ts";
import type { ReadContext, ReadHost, RunResult, WriteContext } from "../host/host.ts";
import { restoreDeviceCgroups } from "./cgroups.ts";

const QUERY = { timeoutMs: 60_000, isQuery: true };
/** This is twice systemd's default, and an end for units that set no limit of their own. */
const JOB_TIMEOUT_MS = 180_000;
const RELOAD_TIMEOUT_MS = 120_000;
const JOURNAL_LINES = 15;
const STATUS_PROPERTIES = [
  ...["Id", "LoadState", "UnitFileState", "ActiveState", "SubState", "Type", "NRestarts"],
  ...["ActiveEnterTimestampMonotonic", "ExecMainExitTimestampMonotonic"],
];
/** What tells how a unit's program runs. */
export const PROCESS_PROPERTIES = ["LoadState", "ActiveState", "KillMode", "ExecStart", "MainPID"];
const UNIT_TYPES = /\.(service|socket|timer|target|path|mount|automount|swap|slice|scope|device)$/;

/** The state of a systemd unit. */
export interface UnitStatus {
  /** The unit's own name, where an alias was asked for. */
  readonly id: string;
  /** The load state, such as `loaded`, `not-found`, `masked` or `bad-setting`. */
  readonly load: string;
  /** The unit file's state, such as `enabled`, `disabled` or `static`. */
  readonly enablement: string;
  readonly active: string;
  readonly detail: string;
  /** Whether it is active, or is a one-shot service that has done its work. */
  readonly up: boolean;
  /** How often systemd has restarted it after it ended on its own, since it was last started on purpose. */
  readonly restarts: number;
  /** When it became active, on the monotonic clock. */
  readonly activeSinceMs: number;
}

/** Some properties of a unit, by name. One that systemd did not show is empty. */
export type UnitProperties = (name: string) => string;

/** Parses what `systemctl show` prints for one unit. */
export function parseProperties(block: string): UnitProperties {
  const fields = new Map([...block.matchAll(/^(\w+)=(.*)$/gm)].map(([, key, value]) => [key, value]));
  return (name) => fields.get(name) ?? "";
}

/** Asks systemd for some properties of a unit. All are empty on a host where systemd does not answer. */
export async function unitProperties(
  unit: string,
  names: readonly string[],
  host: ReadHost,
  signal?: AbortSignal,
): Promise<UnitProperties> {
  return (await propertiesOfUnits([unit], names, host, signal))(unit);
}

/** The same for several units in one call. The result gives the properties of any of them. */
export async function propertiesOfUnits(
  units: readonly string[],
  names: readonly string[],
  host: ReadHost,
  signal?: AbortSignal,
): Promise<(unit: string) => UnitProperties> {
  const argv = ["systemctl", "show", `--property=${names.join(",")}`, ...units];
  const blocks = (await host.tryRun(argv, { ...QUERY, signal })).stdout.split("\n\n");
  return (unit) => parseProperties(blocks[units.indexOf(unit)] ?? "");
}

/** Asks systemd about a unit's status and its program, once for all the steps that observe the unit together. */
export function observeUnit(unit: string, host: ReadHost, signal?: AbortSignal): Promise<RunResult> {
  const names = new Set([...STATUS_PROPERTIES, ...PROCESS_PROPERTIES]);
  const argv = ["systemctl", "show", `--property=${[...names].join(",")}`, "--", unit];
  return host.once(`unit ${unitName(unit)}`, () => host.tryRun(argv, { ...QUERY, signal }));
}

/** Lists the units that systemd stops or restarts along with this one. */
export async function dependentUnits(unit: string, context: ReadContext): Promise<string[]> {
  return (await show(["--value", "--property=RequiredBy,BoundBy,ConsistsOf", unit], context)).match(/\S+/g) ?? [];
}

/** Reads a unit's status from what `systemctl show` prints for it. */
export function parseUnitStatus(block: string): UnitStatus {
  const text = parseProperties(block);
  const active = text("ActiveState");
  const ranOnce = text("Type") === "oneshot" && Number(text("ExecMainExitTimestampMonotonic")) > 0;
  return {
    id: text("Id"),
    load: text("LoadState"),
    enablement: text("UnitFileState"),
    active,
    detail: text("SubState"),
    up: ["active", "reloading", "refreshing"].includes(active) || (ranOnce && active === "inactive"),
    restarts: Number(text("NRestarts")),
    activeSinceMs: Number(text("ActiveEnterTimestampMonotonic")) / 1000,
  };
}

/** Asks systemd about several units in one call, and gives their statuses in the same order. */
export async function unitStatuses(units: readonly string[], context: ReadContext): Promise<UnitStatus[]> {
  if (units.length === 0) return [];
  const args = [`--property=${STATUS_PROPERTIES.join(",")}`, "--", ...units];
  return (await show(args, context)).trim().split("\n\n").map(parseUnitStatus);
}

async function show(args: readonly string[], { host, signal }: ReadContext): Promise<string> {
  return (await host.run(["systemctl", "show", ...args], { ...QUERY, signal })).stdout;
}

/** Asks systemd about one unit. */
export async function unitStatus(unit: string, context: ReadContext): Promise<UnitStatus> {
  return (await unitStatuses([unit], context))[0] ?? parseUnitStatus("");
}

/** Runs systemctl, and throws if it fails. */
export function systemctl(
  args: readonly string[],
  { host, signal }: ReadContext,
  timeoutMs?: number,
): Promise<RunResult> {
  return host.run(["systemctl", ...args], { signal, timeoutMs });
}

/** Runs systemctl where a failure is no error, as for a unit that the node may not have. */
export function trySystemctl(
  args: readonly string[],
  { host, signal }: ReadContext,
  timeoutMs?: number,
): Promise<RunResult> {
  return host.tryRun(["systemctl", ...args], { signal, timeoutMs });
}

/** Has systemd read its unit files again. */
export async function daemonReload(context: WriteContext): Promise<void> {
  await systemctl(["daemon-reload"], context, RELOAD_TIMEOUT_MS);
}

/** Starts, stops or restarts a unit, and waits for that. A failure quotes the unit's log, which systemctl does not. */
export async function runJob(
  action: "start" | "stop" | "restart",
  unit: string,
  context: WriteContext,
  timeoutMs: number = JOB_TIMEOUT_MS,
): Promise<void> {
  const { host, signal } = context;
  const began = Date.now();
  const attempt = async (): Promise<string | undefined> => {
    try {
      const { exitCode, stderr } = await trySystemctl([action, "--", unit], context, timeoutMs);
      return exitCode === 0 ? undefined : `failed to ${action}: ${stderr.trim().split("\n")[0]}`;
    } catch {
      signal.throwIfAborted();
      return `did not ${action} within ${timeoutMs / 1000} s`;
    }
  };
  // A unit that has been failing is refused for starting too often, even once its cause is mended.
  if (action !== "stop") await trySystemctl(["reset-failed", "--", unit], context, timeoutMs);
  if (action === "restart" && unit === CONTAINERD_UNIT) await restoreDeviceCgroups(host);
  const failure = await attempt();
  if (failure) throw await unitFailed(unit, failure, context, began);
}

/** The error for a unit that failed, with the end of its log. */
export async function unitFailed(unit: string, how: string, context: ReadContext, sinceMs?: number): Promise<KkError> {
  return new KkError({
    code: "service-failed",
    message: [`${unit} ${how}`, ...(await journalOf(unit, context, sinceMs))].join("\n"),
    remedy: `Mend what its log reports, then apply again. \`journalctl -u ${unit}\` on the node has more.`,
  });
}

/** Reads the last lines of a unit's log, or none if the journal does not answer. */
export async function journalOf(
  unit: string,
  { host, signal }: ReadContext,
  sinceMs?: number,
  lines = JOURNAL_LINES,
): Promise<string[]> {
  const options = { ...QUERY, signal };
  const since = sinceMs === undefined ? "--boot" : `--since=@${Math.floor(sinceMs / 1000)}`;
  const argv = ["journalctl", `--unit=${unit}`, since, `--lines=${lines}`, "--output=cat", "--quiet"];
  try {
    // A process's last words may not have reached the journal yet.
    await host.tryRun(["journalctl", "--sync"], options);
    return (await host.tryRun(argv, options)).stdout.split("\n").filter((line) => line.trim() !== "");
  } catch {
    // A journal that hangs must not hide the failure that it was to explain.
    signal.throwIfAborted();
    return [];
  }
}

/** Gives a unit's full name, since `containerd` and `containerd.service` are one unit, to be restarted once. */
export function unitName(unit: string): string {
  return UNIT_TYPES.test(unit) ? unit : `${unit}.service`;
}
