import { setTimeout as sleep } from "node:timers/promises";
import { CONTAINERD_UNIT } from "../../../shared/containerd/names.ts";
import { KkError, messageOf, problem, toKkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Command, Health } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import { criReady } from "../../cri/client.ts";
import { nameOf, optionsOf } from "../command/index.ts";
import { unchangedUnit } from "../containerd/unit-memo.ts";
import type { Action, Difference, ReadContext } from "../resource.ts";
import { journalOf, unitStatuses } from "../service/systemd.ts";
import { judgeUnit, type UnitVerdict } from "./units.ts";

const DEFAULT_TIMEOUT_SECONDS = 60;
const POLL_MS = 500;

type JudgedUnit = UnitVerdict & { readonly unit: string };

export const health: Action<Health> = {
  readOnly: true,

  guard(): Promise<Difference> {
    return Promise.resolve({ summary: "check health" });
  },

  run: awaitHealth,
};

export async function awaitHealth(spec: Health, context: ReadContext): Promise<void> {
  const deadline = performance.now() + (spec.timeoutSeconds || DEFAULT_TIMEOUT_SECONDS) * 1000;
  for (;;) {
    const units = await settledUnits(spec, context);
    const faulty = units.filter(({ fault }) => fault);
    const giveUp = faulty.some(({ final }) => final) || performance.now() >= deadline;
    // The plan's checks would mostly fail for the same reason as a unit that is down.
    const problems = faulty.length === 0 ? await probe(spec, context) : [];
    if (faulty.length === 0 && problems.length === 0) return;
    if (giveUp) throw new KkError([...(await withJournals(faulty, context)), ...problems]);
    await sleep(POLL_MS, undefined, { signal: context.signal });
  }
}

/** One look with no waiting, for a node's status. Empty if the node is healthy. */
export async function checkHealth(spec: Health, context: ReadContext): Promise<Problem[]> {
  const [units, problems] = await Promise.all([judgeUnits(spec, context), probe(spec, context)]);
  return [...units.filter(({ fault }) => fault).map((unit) => unitProblem(unit, [])), ...problems];
}

async function judgeUnits(spec: Health, context: ReadContext): Promise<JudgedUnit[]> {
  const units = [...new Set([...spec.units, ...spec.restarted])];
  // systemd's files lag a process that is just dying, so they do only where CRI must answer too.
  const unchanged = spec.cri ? await unchangedUnit(context.host) : undefined;
  const shownUnits = unchanged === undefined ? context.shownUnits : new Map([[CONTAINERD_UNIT, unchanged]]);
  const statuses = await unitStatuses(units, { ...context, shownUnits });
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
