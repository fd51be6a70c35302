import type { UnitStatus } from "../service/systemd.ts";

/** How long a unit that was just started must stay up. One that has been up for longer costs no wait. */
const SETTLE_MS = 1000;
/** The same for a unit that systemd has had to bring back, which may be in a loop. */
const SETTLE_AFTER_CRASH_MS = 10_000;

export interface UnitVerdict {
  /** Absent if nothing is wrong. */
  readonly fault?: string;
  /** Waiting cannot mend it. */
  readonly final?: boolean;
  /** How much longer it has to stay up. */
  readonly settleMs: number;
}

/** `nowMs` is on the monotonic clock, which systemd and Node.js share. */
export function judgeUnit(status: UnitStatus, nowMs: number): UnitVerdict {
  if (!status.up) {
    const fault = status.load === "not-found" ? "does not exist" : `is not running (${status.detail})`;
    return { fault, final: status.load !== "loaded" || status.active === "failed", settleMs: 0 };
  }
  const crashed = status.restarts > 0;
  const needed = crashed ? SETTLE_AFTER_CRASH_MS : SETTLE_MS;
  const settleMs = Math.min(needed, Math.max(0, status.activeSinceMs + needed - nowMs));
  return { fault: crashed && settleMs > 0 ? "keeps restarting" : undefined, settleMs };
}
