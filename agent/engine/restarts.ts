import { AGENT_UNIT } from "../../shared/agent-paths.ts";
import { KkError, toKkError } from "../../shared/errors.ts";
import type { Host } from "../host/host.ts";
import type { RestartWatch } from "../resources/resource.ts";
import type { Ledger } from "../state/ledger.ts";
import type { PendingRestart, TaskEvent } from "../state/records.ts";
import type { Restorer } from "../state/saved-files.ts";
import { daemonReload, runJob, systemctl, type UnitStatus, unitName, unitStatus } from "../system/systemd.ts";

/** The part of a running task that restarts need. */
interface Task {
  readonly host: Host;
  readonly ledger: Ledger;
  readonly signal: AbortSignal;
  record(event: TaskEvent): void;
  /** Syncs the journal. */
  beforeActing(): Promise<void>;
}

/** Records that a unit is owed a restart. */
export function requestRestart(task: Task, restart: PendingRestart): void {
  const unit = unitName(restart.unit);
  const previous = task.ledger.restarts.find((due) => due.unit === unit && due.step === restart.step);
  task.record({ type: "restart-due", restart: { ...previous, ...restart, unit }, previous });
}

/** Records that a unit is owed no restart any more. */
export function settleRestart(task: Task, unit: string): void {
  if (task.ledger.restarts.some((due) => due.unit === unit)) task.record({ type: "restart-settled", unit });
}

/** Reloads systemd if a unit file has changed since the last reload. */
export async function reloadIfDue(task: Task): Promise<void> {
  if (!task.ledger.reloadDue) return;
  await daemonReload(task);
  task.record({ type: "reload", due: false });
}

/**
 * Restarts a unit that is owed it. A stopped unit stays stopped. A failed one is restarted, as the change may be what
 * mends it.
 */
export async function restartIfRequested(task: Task, name: string, timeoutMs?: number): Promise<void> {
  await reloadIfDue(task);
  const unit = unitName(name);
  const requests = task.ledger.restarts.filter((due) => due.unit === unit);
  if (requests.length === 0) return;
  if (takesRestart(await unitStatus(unit, task), requests)) await restartUnit(task, unit, timeoutMs);
  settleRestart(task, unit);
}

/**
 * Restarts a unit that no service step looks after. Nothing on the node would show that the restart had ended the unit,
 * so the restart stays owed until the unit has stayed up.
 */
export async function restartAndWatch(
  task: Task & Pick<Restorer, "warn">,
  unit: string,
  watch: RestartWatch,
): Promise<void> {
  const requests = task.ledger.restarts.filter((due) => due.unit === unit);
  if (requests.length === 0) return;
  const status = await unitStatus(unit, task);
  // A service may rightly stop once its file has left the plan, so only planned files hold it to running.
  const planned = requests.filter(({ step }) => task.ledger.get(step));
  if (takesRestart(status, requests)) {
    if (status.up) for (const due of planned) requestRestart(task, { ...due, evenIfStopped: true });
    const mustRun = planned.some(({ evenIfStopped }) => status.up || evenIfStopped);

    try {
      await restartUnit(task, unit);
      await watch.awaitUnit(unit, mustRun, task);
    } catch (caught) {
      const wayOut = `If the service is no longer wanted, run \`systemctl mask ${unit}\` there.`;
      throw new KkError(toKkError(caught).problems.map((found) => ({ ...found, remedy: `${found.remedy} ${wayOut}` })));
    }
  } else if (status.load === "not-found" && planned.length > 0) {
    const message = `the node has no unit ${unit}, so nothing was restarted for ${planned[0]?.step}`;
    task.warn({ code: "service-failed", message, remedy: "Check the name under `restart`." });
  }
  settleRestart(task, unit);
}

function takesRestart({ load, active, up }: UnitStatus, requests: readonly PendingRestart[]): boolean {
  if (load === "not-found" || load === "masked") return false;
  return up || active !== "inactive" || requests.some(({ evenIfStopped }) => evenIfStopped);
}

async function restartUnit(task: Task, unit: string, timeoutMs?: number): Promise<void> {
  task.record({ type: "restarting", unit });
  if (unit === AGENT_UNIT) settleRestart(task, unit); // else the resumed task would restart the agent for ever
  await task.beforeActing();
  if (unit === AGENT_UNIT) await systemctl(["restart", "--no-block", unit], task);
  else await runJob("restart", unit, task, timeoutMs);
}
