import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { KkError, messageOf, problem, toKkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { type Command, type Health, HealthSchema } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import { poll } from "../../../shared/poll.ts";
import type { ReadContext } from "../../host/host.ts";
import { criReady } from "../../system/cri/client.ts";
import { journalOf, type UnitStatus, unitStatuses } from "../../system/systemd.ts";
import { nameOf, optionsOf } from "../command/index.ts";
import type { Action, Difference } from "../resource.ts";

const DEFAULT_TIMEOUT_SECONDS = 60;
const POLL_MS = 500;
/** How long a unit that was just started must stay up. One that has been up for longer costs no wait. */
const SETTLE_MS = 1000;
/** The same for a unit that systemd has had to bring back, which may be in a loop. */
const SETTLE_AFTER_CRASH_MS = 10_000;

type JudgedUnit = UnitVerdict & { readonly unit: string };

/** The check that units stay up, that CRI answers and that the plan's own checks pass. */
export const health: Action<Health> = {
  readOnly: true,

  guard(): Promise<Difference> {
    return Promise.resolve({ summary: "check health" });
  },

  run: awaitHealth,
  secrets: ({ checks }) => checks.flatMap(({ secrets }) => secrets),
  restartWatch: ({ restarted, timeoutSeconds }) => ({
    units: restarted,
    awaitUnit: (unit, mustRun, context) =>
      awaitHealth(create(HealthSchema, { [mustRun ? "units" : "restarted"]: [unit], timeoutSeconds }), context),
  }),
};

async function awaitHealth(spec: Health, context: ReadContext): Promise<void> {
  const timeoutMs = (spec.timeoutSeconds || DEFAULT_TIMEOUT_SECONDS) * 1000;
  for await (const { isLast } of poll({ intervalMs: POLL_MS, timeoutMs, signal: context.signal })) {
    const units = await settledUnits(spec, context);
    const faulty = units.filter(({ fault }) => fault);
    const isOver = faulty.some(({ final }) => final) || isLast;
    // The plan's checks would mostly fail for the same reason as a unit that is down.
    const problems = faulty.length === 0 ? await probe(spec, context) : [];
    if (faulty.length === 0 && problems.length === 0) return;
    if (isOver) throw new KkError([...(await withJournals(faulty, context)), ...problems]);
  }
}

/** Looks once with no waiting, for a node's status. The result is empty if the node is healthy. */
export async function checkHealth(spec: Health, context: ReadContext): Promise<Problem[]> {
  const [units, problems] = await Promise.all([judgeUnits(spec, context), probe(spec, context)]);
  return [...units.filter(({ fault }) => fault).map((unit) => unitProblem(unit, [])), ...problems];
}

async function judgeUnits(spec: Health, context: ReadContext): Promise<JudgedUnit[]> {
  const units = [...new Set([...spec.units, ...spec.restarted])];
  const statuses = await unitStatuses(units, context);
  const nowMs = Number(process.hrtime.bigint() / 1000n) / 1000;
  return statuses.flatMap((status, index) => {
    const unit = units[index] ?? status.id;
    return status.active === "inactive" && !spec.units.includes(unit) ? [] : [{ unit, ...judgeUnit(status, nowMs) }];
  });
}

/** A unit that has only just started is looked at again once it has had its time. */
async function settledUnits(spec: Health, context: ReadContext): Promise<JudgedUnit[]> {
  const first = await judgeUnits(spec, context);
  const waitMs = Math.max(0, ...first.map(({ settleMs }) => settleMs));
  if (waitMs === 0 || first.some(({ fault }) => fault)) return first;
  await sleep(Math.ceil(waitMs) + 1, undefined, { signal: context.signal });
  const second = await judgeUnits(spec, context);
  return second.map((unit) => (unit.settleMs > 0 && !unit.fault ? { ...unit, fault: "keeps restarting" } : unit));
}

async function probe({ cri, criSocket: socket, checks }: Health, context: ReadContext): Promise<Problem[]> {
  const problems: Problem[] = [];
  if (cri)
    await criReady({ ...context, socket }).catch((caught: unknown) => problems.push(...toKkError(caught).problems));
  for (const check of checks) problems.push(...(await runCheck(check, context)));
  context.signal.throwIfAborted();
  return problems;
}

async function runCheck(check: Command, { host, signal }: ReadContext): Promise<Problem[]> {
  try {
    await host.run(check.argv, optionsOf(check, signal));
    return [];
  } catch (caught) {
    const message = `the check "${nameOf(check)}" failed:\n${messageOf(caught)}`;
    return [problem({ code: "unhealthy", message, remedy: "Mend what it reports, or change it under `checks`." })];
  }
}

function withJournals(units: readonly JudgedUnit[], context: ReadContext): Promise<Problem[]> {
  return Promise.all(units.map(async (judged) => unitProblem(judged, await journalOf(judged.unit, context))));
}

function unitProblem({ unit, fault }: JudgedUnit, journal: readonly string[]): Problem {
  const message = [`${unit} ${fault}`, ...journal].join("\n");
  return problem({ code: "unhealthy", message, remedy: `See \`journalctl -u ${unit}\` on the node.` });
}

/** The health of one unit. */
export interface UnitVerdict {
  /** What is wrong with the unit, if anything. */
  readonly fault?: string;
  /** Whether waiting cannot mend the fault. */
  readonly final?: boolean;
  /** How much longer it has to stay up. */
  readonly settleMs: number;
}

/** Judges a unit by its status. `nowMs` is on the monotonic clock, which systemd and Node.js share. */
export function judgeUnit(status: UnitStatus, nowMs: number): UnitVerdict {
  if (!status.up) {
    const fault = status.load === "not-found" ? "does not exist" : `is not running (${status.detail})`;
    return { fault, final: status.load !== "loaded" || status.active === "failed", settleMs: 0 };
  }
  // A timer has no process of its own that could end.
  if (status.id.endsWith(".timer")) return { settleMs: 0 };
  const crashed = status.restarts > 0;
  const needed = crashed ? SETTLE_AFTER_CRASH_MS : SETTLE_MS;
  const settleMs = Math.min(needed, Math.max(0, status.activeSinceMs + needed - nowMs));
  return { fault: crashed && settleMs > 0 ? "keeps restarting" : undefined, settleMs };
}
