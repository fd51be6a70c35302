import { KkError } from "../../shared/errors.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { ActContext } from "../resources/resource.ts";
import { decodeStep, type JournalRecord } from "../state/records.ts";
import { restoreFile } from "../state/saved-files.ts";
import { reloadIfDue, requestRestart, restartIfRequested } from "./restarts.ts";
import { refuseHarmfulRevert, resourceOf, unitOf } from "./steps.ts";
import { debtIn, type TaskScope } from "./task-scope.ts";

/** Undoes tasks, newest first. A task that never came here, or is undone already, needs nothing. */
export async function revert(task: TaskScope, step: Step, taskIds: readonly string[]): Promise<void> {
  const pruned = taskIds.find((id) => task.journal.wasPruned(id));
  if (pruned !== undefined) {
    const message = `the task ${pruned} is too old to be in the node's journal`;
    throw new KkError({ code: "cannot-revert", message, remedy: "Apply the earlier plan, or run `kkctl rollback`." });
  }
  const ids: string[] = [];
  const records: JournalRecord[] = [];
  for (const id of task.journal.tasks().filter((known) => taskIds.includes(known))) {
    const found = await task.journal.recordsOf(id);
    if (found.some(({ type }) => type === "reverted")) continue;
    ids.push(id);
    records.push(...found);
  }

  // With no run, the agent is undoing what has cut it off. That goes on, as nobody could reach it to decide.
  if (task.request.header?.run) {
    await refuseHarmfulRevert(
      records.flatMap((record) => (record.type === "saved" ? record.file : [])),
      task,
    );
  }

  const restarted = new Set(records.flatMap((record) => (record.type === "restarting" ? [record.unit] : [])));
  const count = records.filter(({ type }) => type === "intent").length;
  if (count > 0)
    task.intend(step, { summary: `revert ${count} change${count === 1 ? "" : "s"}`, restarts: [...restarted] });
  task.reverting = true;
  try {
    await undoAll(task, step.id, records, restarted);
  } finally {
    task.reverting = false;
  }
  for (const id of ids) task.journal.add(id, { type: "reverted" });
}

/** Undoes the records in reverse. It goes on past a failure, to put back all that it can. */
async function undoAll(
  task: TaskScope,
  step: string,
  records: readonly JournalRecord[],
  restarted: ReadonlySet<string>,
): Promise<void> {
  const context = task.contextFor(step, false);
  // A unit that a Service step changed is left running or stopped as that step found it, unless a restart came first.
  const firstRestartOf = (unit: string): number =>
    records.findIndex((record) => record.type === "restarting" && record.unit === unit);
  const managed = new Set(
    records.flatMap((record, at) => unitChangedBy(record).filter((unit) => at < firstRestartOf(unit))),
  );
  const restartAgain = (unit: string): void => requestRestart(task, { unit, step, evenIfStopped: !managed.has(unit) });
  const undo = async (record: JournalRecord): Promise<void> => {
    if (record.type !== "restart-due") return undoRecord(task, record, context);
    task.record({ type: "restart-settled", unit: record.restart.unit, step: record.restart.step });
    if (record.previous) requestRestart(task, record.previous);
    if (restarted.has(record.restart.unit)) restartAgain(record.restart.unit);
  };

  await task.sync();
  for (const unit of restarted) restartAgain(unit);
  // A service may be unable to start until the steps before it are undone too, so what fails gets a second try.
  const postponed: JournalRecord[] = [];
  const errors: unknown[] = [];
  // The ledger keeps the entry of what could not be undone, so that a later apply still takes it back.
  const stuck = new Set<string | undefined>();
  const undoForGood = async (record: JournalRecord): Promise<void> => {
    if (record.type === "entry" && stuck.has(record.id) && task.ledger.get(record.id)) return;
    await undo(record).catch((caught: unknown) => {
      stuck.add(entryOf(record));
      errors.push(caught);
    });
  };
  for (const record of records.toReversed()) {
    if (record.type === "intent") await undo(record).catch(() => postponed.push(record));
    else if (record.type === "entry" && postponed.some((other) => entryOf(other) === record.id)) postponed.push(record);
    else await undoForGood(record);
  }
  for (const record of postponed) await undoForGood(record);
  const restarts = [...restarted].map((unit) => () => restartIfRequested(task, unit));
  for (const work of [() => reloadIfDue(task), ...restarts]) {
    await work().catch((caught: unknown) => errors.push(caught));
  }
  if (errors.length > 0) throw errors[0];
  // The debt is put back only now, since a node that is half reverted still owes.
  const opened = records.find((record) => record.type === "debt");
  if (!opened) return;
  if (!debtIn(task.ledger)?.betweenHooks)
    return task.record({ type: "debt", debt: opened.previous, previous: task.ledger.debt });
  task.warn({
    code: "cannot-revert",
    message: "the node's `before` hooks have run and its `after` hooks have not, and a revert undoes no hook",
    remedy: "Apply a plan that has these hooks, which begins with this node, or do their work there by hand.",
  });
}

async function undoRecord(task: TaskScope, record: JournalRecord, context: ActContext): Promise<void> {
  if (record.type === "saved") {
    await restoreFile(task, context.files, record.file);
  } else if (record.type === "entry" && record.previous !== undefined) {
    task.record({ type: "entry", id: record.id, entry: record.previous ?? undefined });
  } else if (record.type === "membership") {
    task.record({ type: "membership", membership: record.previous });
  } else if (record.type === "intent" && record.undo) {
    const { step, spec, resource } = resourceOf(record.undo.step, task.host);
    if (unitOf(step)) await reloadIfDue(task);
    await resource.revert?.(spec, record.undo.before, context);
  }
}

/** The ledger entry that accounts for a record's change. */
function entryOf(record: JournalRecord): string | undefined {
  if (record.type === "saved") return record.owner;
  return record.type === "intent" && record.undo ? decodeStep(record.undo.step).id : undefined;
}

function unitChangedBy(record: JournalRecord): string[] {
  const unit = record.type === "intent" && record.undo ? unitOf(decodeStep(record.undo.step)) : undefined;
  return unit ? [unit.name] : [];
}
