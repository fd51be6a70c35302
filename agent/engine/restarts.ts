import { AGENT_UNIT } from "../../shared/agent-paths.ts";
import type { Host } from "../host/host.ts";
import { systemctl, unitStatus } from "../resources/service/systemd.ts";
import type { Ledger } from "../state/ledger.ts";
import type { PendingRestart, TaskEvent } from "../state/records.ts";

const RELOAD_TIMEOUT_MS = 120_000;
const UNIT_TYPES = /\.(service|socket|timer|target|path|mount|automount|swap|slice|scope|device)$/;

/** The part of a running task that restarts need. */
interface Task {
  readonly host: Host;
  readonly ledger: Ledger;
  readonly signal: AbortSignal;
  record(event: TaskEvent): void;
  /** Syncs the journal. */
  beforeActing(): Promise<void>;
}

/** `containerd` and `containerd.service` are one unit, to be restarted once. */
export function unitName(unit: string): string {
  return UNIT_TYPES.test(unit) ? unit : `${unit}.service`;
}

export function requestRestart(task: Task, restart: PendingRestart): void {
  task.record({ type: "restart-due", restart: { ...restart, unit: unitName(restart.unit) } });
}

export function settleRestart(task: Task, unit: string): void {
  if (task.ledger.restarts.some((due) => due.unit === unit)) task.record({ type: "restart-settled", unit });
}

export async function reloadIfDue(task: Task): Promise<void> {
  if (!task.ledger.reloadDue) return;
  await task.host.run(["systemctl", "daemon-reload"], { signal: task.signal, timeoutMs: RELOAD_TIMEOUT_MS });
  task.record({ type: "reload", due: false });
}

/** A stopped unit stays stopped. A failed one is restarted, as the change may be what mends it. */
export async function restartIfRequested(task: Task, name: string, timeoutMs?: number): Promise<void> {
  await reloadIfDue(task);
  const unit = unitName(name);
  const requests = task.ledger.restarts.filter((due) => due.unit === unit);
  if (requests.length === 0) return;
  const { load, active } = await unitStatus(unit, task);
  const exists = load !== "not-found" && load !== "masked";
  if (exists && (active !== "inactive" || requests.some(({ evenIfStopped }) => evenIfStopped))) {
    task.record({ type: "restarting", unit });
    if (unit === AGENT_UNIT) settleRestart(task, unit); // else the resumed task would restart the agent for ever
    await task.beforeActing();
    if (unit === AGENT_UNIT) await task.host.run(["systemctl", "restart", "--no-block", unit], { signal: task.signal });
    else await systemctl("restart", unit, task, timeoutMs);
  }
  settleRestart(task, unit);
}
