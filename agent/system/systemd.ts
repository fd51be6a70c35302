import { CONTAINERD_UNIT } from "../../shared/containerd/names.ts";
import { KkError } from "../../shared/errors.ts";
import type { ReadContext } from "../host/host.ts";
import { regroupStrayedTasks } from "./cgroups.ts";

const QUERY_TIMEOUT_MS = 60_000;
/** Twice systemd's default, and an end for units that set no limit of their own. */
const JOB_TIMEOUT_MS = 180_000;
const JOURNAL_LINES = 15;
export const STATUS_PROPERTIES = [
  ...["Id", "LoadState", "UnitFileState", "ActiveState", "SubState", "Type", "NRestarts"],
  ...["ActiveEnterTimestampMonotonic", "ExecMainExitTimestampMonotonic"],
];
const UNIT_TYPES = /\.(service|socket|timer|target|path|mount|automount|swap|slice|scope|device)$/;

export interface UnitStatus {
  /** The unit's own name, where an alias was asked for. */
  readonly id: string;
  /** Such as `loaded`, `not-found`, `masked` or `bad-setting`. */
  readonly load: string;
  /** Such as `enabled`, `disabled` or `static`. */
  readonly enablement: string;
  readonly active: string;
  readonly detail: string;
  /** It is active, or it is a one-shot service that has done its work. */
  readonly up: boolean;
  /** By systemd, after it ended on its own, since it was last started on purpose. */
  readonly restarts: number;
  /** On the monotonic clock. */
  readonly activeSinceMs: number;
}

export function parseUnitStatus(block: string): UnitStatus {
  const fields = new Map([...block.matchAll(/^(\w+)=(.*)$/gm)].map(([, key, value]) => [key, value]));
  const text = (key: string): string => fields.get(key) ?? "";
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

/** In the order asked for, with one call. */
export async function unitStatuses(
  units: readonly string[],
  { host, signal, shownUnits }: ReadContext,
): Promise<UnitStatus[]> {
  const shown = units.flatMap((unit) => shownUnits?.get(unit) ?? []);
  if (shown.length === units.length) return shown.map(parseUnitStatus);
  const argv = ["systemctl", "show", `--property=${STATUS_PROPERTIES.join(",")}`, "--", ...units];
  const { stdout } = await host.run(argv, { signal, timeoutMs: QUERY_TIMEOUT_MS });
  return stdout.trim().split("\n\n").map(parseUnitStatus);
}

export async function unitStatus(unit: string, context: ReadContext): Promise<UnitStatus> {
  return (await unitStatuses([unit], context))[0] ?? parseUnitStatus("");
}

/** Waits for the job to a deadline. A failure quotes the unit's own log, which systemctl only points to. */
export async function systemctl(
  action: "start" | "stop" | "restart",
  unit: string,
  context: ReadContext,
  timeoutMs: number = JOB_TIMEOUT_MS,
): Promise<void> {
  const { host, signal } = context;
  const began = Date.now();
  const attempt = async (): Promise<string | undefined> => {
    try {
      const { exitCode, stderr } = await host.tryRun(["systemctl", action, "--", unit], { signal, timeoutMs });
      return exitCode === 0 ? undefined : `failed to ${action}: ${stderr.trim().split("\n")[0]}`;
    } catch {
      signal.throwIfAborted();
      return `did not ${action} within ${timeoutMs / 1000} s`;
    }
  };
  // A unit that has been failing is refused for starting too often, even once its cause is mended.
  if (action !== "stop") await host.tryRun(["systemctl", "reset-failed", "--", unit], { signal, timeoutMs });
  if (action === "restart" && unit === CONTAINERD_UNIT) await regroupStrayedTasks(host);
  const failure = await attempt();
  if (failure) throw await unitFailed(unit, failure, context, began);
}

export async function unitFailed(unit: string, how: string, context: ReadContext, sinceMs?: number): Promise<KkError> {
  return new KkError({
    code: "service-failed",
    message: [`${unit} ${how}`, ...(await journalOf(unit, context, sinceMs))].join("\n"),
    remedy: `Mend what its log reports, then apply again. \`journalctl -u ${unit}\` on the node has more.`,
  });
}

export async function journalOf(
  unit: string,
  { host, signal }: ReadContext,
  sinceMs?: number,
  lines = JOURNAL_LINES,
): Promise<string[]> {
  const options = { signal, timeoutMs: QUERY_TIMEOUT_MS };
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

/** `containerd` and `containerd.service` are one unit, to be restarted once. */
export function unitName(unit: string): string {
  return UNIT_TYPES.test(unit) ? unit : `${unit}.service`;
}
