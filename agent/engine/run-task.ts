import { create, fromJson, toJson } from "@bufbuild/protobuf";
import { AGENT_UNIT, STATE_FOLDER } from "../../shared/agent-paths.ts";
import { groupBy } from "../../shared/collections.ts";
import { isHook } from "../../shared/debts.ts";
import { KkError } from "../../shared/errors.ts";
import { type TaskResult, TaskResultSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { ChangeSchema, MembershipSchema, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { poll } from "../../shared/poll.ts";
import type { Host, ReadHost, StartedProgram } from "../host/host.ts";
import { signalGroup } from "../host/programs.ts";
import type { JournalRecord } from "../state/records.ts";
import { bootId } from "../system/os.ts";
import { batchesOf, type Placed, runBatch } from "./batches.ts";
import { act, converge, refuseUndone } from "./converge.ts";
import { pathConflicts } from "./inspect.ts";
import { outputRedactor } from "./output-redactor.ts";
import { reloadIfDue, restartAndWatch, restartIfRequested, settleRestart } from "./restarts.ts";
import { revert } from "./revert.ts";
import {
  actionFor,
  fileOf,
  handlerOf,
  isResource,
  problemsAt,
  refuseHarmfulSteps,
  resourceFor,
  unitOf,
} from "./steps.ts";
import { recordDebt, settleDebt, type TaskScope } from "./task-scope.ts";
import { unmanage } from "./unmanage.ts";

/** A step that ends the agent, as a hook that reboots the host does, must not be begun for ever. */
const MOST_ATTEMPTS = 3;
// This file is never synced, since a power cut also ends the programs that it lists.
const PROGRAMS_PATH = `${STATE_FOLDER}/programs`;
const LEFTOVER_POLL_MS = 250;

/**
 * Runs a task, or the rest of one that was cut off, and journals its result.
 * If it is told to stop it throws the reason and journals no result, so that the same id can resume it.
 */
export async function runTask(task: TaskScope, earlier: readonly JournalRecord[]): Promise<TaskResult> {
  if (earlier.some(({ type }) => type === "reverted")) {
    const message = "the task was cut off and then reverted";
    throw new KkError({ code: "cancelled", message, remedy: "Apply again." });
  }
  task.record({ type: "begin", run: task.request.header?.run ?? "", at: new Date().toISOString() });
  const stopRecording = recordPrograms(task.host);
  const first = resumePoint(task, earlier);
  const begun = earlier.flatMap((record) => (record.type === "intent" && record.index >= first ? [record.index] : []));
  const [givenUp] = groupBy(begun, String).find(({ length }) => length >= MOST_ATTEMPTS) ?? [];
  const failure = await runSteps(task, first, givenUp).finally(stopRecording);
  if (failure && (task.changes.size > 0 || task.ledger.debt !== undefined)) recordDebt(task, task.index, failure);
  if (failure) recordUnusedSecrets(task);
  const { outputs, warnings } = task;
  const changes = [...task.changes].sort(([a], [b]) => a - b).map(([, change]) => change);
  const result = create(TaskResultSchema, { failure, changes, outputs, warnings });
  task.record({ type: "end", result: toJson(TaskResultSchema, result) });
  try {
    await task.journal.sync(true);
  } catch (caught) {
    // Success that cannot be recorded is not success. The journal holds this in memory until it can write again.
    result.failure ??= problemsAt(undefined, caught, task.redact)[0];
    task.record({ type: "end", result: toJson(TaskResultSchema, result) });
  }
  return result;
}

/** A sensitive file's blob arrives before its task, which may fail before any ledger entry names it. */
function recordUnusedSecrets(task: TaskScope): void {
  const digests = task.request.steps.map(fileOf).flatMap((file) => (file?.sensitive ? (file.blob ?? []) : []));
  if (digests.length > 0) task.record({ type: "unused-secrets", digests });
}

/** Takes up the changes and outputs of an earlier attempt, and gives the place to go on from. */
function resumePoint(task: TaskScope, earlier: readonly JournalRecord[]): number {
  let next = 0;
  for (const record of earlier) {
    if (record.type === "intent") {
      next = record.index;
      if (record.change) task.changes.set(record.index, fromJson(ChangeSchema, record.change));
    } else if (record.type === "done") {
      next = record.index + 1;
      Object.assign(task.outputs, record.outputs);
    }
  }
  // Of steps that ran side by side, the last to leave a record need not be the furthest.
  const last = earlier.findLast((record) => record.type === "intent" || record.type === "done");
  const batch = last && batchesOf(task.request.steps).find((steps) => steps.some(({ index }) => index === last.index));
  return batch && batch.length > 1 ? batch[0].index : next;
}

async function runSteps(task: TaskScope, first: number, givenUp?: number): Promise<Problem | undefined> {
  const { steps, membership } = task.request;
  const [watch] = steps.flatMap((step) => actionFor(step)?.restartWatch?.(step.kind.value) ?? []);
  let current: Step | undefined;

  const restartWhatIsDue = async (): Promise<void> => {
    await reloadIfDue(task);
    // Another task's restart is left to that task: it may be failing for a reason that only that task can mend.
    for (const { unit, step: id } of task.ledger.restarts) {
      const asker = steps.find((step) => step.id === id);
      if (!asker) continue;
      const interrupted = current;
      current = asker;
      task.control.stop.throwIfAborted();
      const isWatched = watch?.units.includes(unit) && unit !== AGENT_UNIT;
      await (watch && isWatched ? restartAndWatch(task, unit, watch) : restartIfRequested(task, unit));
      current = interrupted;
    }
  };

  try {
    for (current of steps) {
      if (current.kind.case !== "release" && current.kind.case !== "revert") handlerOf(current, task.host);
    }
    current = steps[givenUp ?? first];
    task.index = first;
    if (givenUp !== undefined) throw keepsBeingCutOff();
    task.redactOutput = await outputRedactor(task, steps, task.request.secrets);
    const conflicts = await pathConflicts(steps, task.host);
    if (conflicts.length > 0) throw new KkError(conflicts);
    await refuseHarmfulSteps(steps, task); // containers may have started since the node was inspected
    await awaitLeftoverPrograms(task.host, task.control.stop, (line) => task.log(current?.id ?? "", line));
    for (const batch of batchesOf(steps)) {
      const [{ index, step }] = batch;
      if (index < first) continue;
      task.control.stop.throwIfAborted();
      current = step;
      task.index = index;
      if (actionFor(step)?.restartWatch || isHook(step, "after")) await restartWhatIsDue();
      const failure = await runBatch(batch, task.control.stop, (placed) => runStep(task, placed));
      current = failure?.step;
      if (failure) throw failure.caught;
      const resource = resourceFor(step);
      const hasChanged = batch.some((placed) => task.changes.has(placed.index));
      // What took time may have left the view behind the node.
      if (!resource || (!resource.filesOnly && hasChanged)) task.host = task.host.view();
    }
    current = undefined;
    task.index = steps.length;
    await restartWhatIsDue();
    if (membership && task.changes.size > 0) for (current of steps) await refuseUndone(task, current);
    task.control.stop.throwIfAborted();
  } catch (caught) {
    task.control.stop.throwIfAborted();
    const problems = problemsAt(current, caught, task.redactOutput);
    return problems[0] && { ...problems[0], message: problems.map(({ message }) => message).join("\n") };
  }
  if (membership) {
    const value = membership.plan === "" ? undefined : toJson(MembershipSchema, membership);
    task.record({ type: "membership", membership: value, previous: task.ledger.membership });
    settleDebt(task);
  }
  return undefined;
}

function keepsBeingCutOff(): KkError {
  return new KkError({
    code: "command-failed",
    message: `the agent or its host went down ${MOST_ATTEMPTS} times during this step, so it was not tried again`,
    remedy: "If it is a hook that reboots the host, give it an `unless` that passes after the reboot.",
  });
}

async function runStep(task: TaskScope, { index, step }: Placed): Promise<void> {
  const { kind } = step;
  const outputsBefore = { ...task.outputs };
  if (kind.case === "revert") await revert(task, step, kind.value.taskIds);
  else if (kind.case === "release") await unmanage(task, step, kind.value.purge);
  else {
    const handler = handlerOf(step, task.host);
    const unit = unitOf(step);
    if (unit) {
      // The restart comes first, so that a unit that this step starts is not then restarted as well.
      if (unit.stopped) settleRestart(task, unit.name);
      await restartIfRequested(task, unit.name, unit.timeoutMs);
    }
    // An action, such as a hook or kubeadm, may call systemctl.
    if (!isResource(handler) || handler.readsUnitFiles) await reloadIfDue(task);
    await (isResource(handler) ? converge(task, step, handler) : act(task, step, handler));
  }

  const outputs = Object.entries(task.outputs).filter(([name, value]) => outputsBefore[name] !== value);
  if (!task.changes.has(index) && outputs.length === 0) return;
  task.record({ type: "done", index, outputs: Object.fromEntries(outputs) });
  if (actionFor(step)?.leavesNoTrace) recordDebt(task, index + 1);
  // A resource can be observed again after a crash. An action that was done must not be repeated.
  if (task.changes.get(index)?.irreversible) await task.journal.sync(true);
}

/** Records each program that starts, for the next agent if this one is killed, until the result is called. */
function recordPrograms(host: Host): () => Promise<void> {
  const notes: Promise<void>[] = [];
  const note = async ({ pid, timeoutMs }: StartedProgram): Promise<void> => {
    const identity = await processIdentity(host, pid);
    if (identity) await host.append(PROGRAMS_PATH, `${pid} ${identity} ${Date.now() + timeoutMs}\n`, { sync: false });
  };
  // A full disk must not stop the program that would clear it.
  const forget = host.watchPrograms((program) => notes.push(note(program).catch(() => {})));
  return async (): Promise<void> => {
    forget();
    if (notes.length === 0) return;
    await Promise.all(notes);
    await host.remove(PROGRAMS_PATH).catch(() => {});
  };
}

/** Waits for the programs that outlived a killed agent. No task may start beside them, and their limits still hold. */
async function awaitLeftoverPrograms(host: Host, signal: AbortSignal, log: (line: string) => void): Promise<void> {
  const text = host.confined ? undefined : await host.readText(PROGRAMS_PATH);
  if (text === undefined) return;
  for (const [, id, identity, deadline] of text.matchAll(/^(\d+) (\S+) (\d+)\n/gm)) {
    const pid = Number(id);
    const isRunning = async (): Promise<boolean> => (await processIdentity(host, pid)) === identity;
    if (await isRunning()) log(`waiting for process ${pid}, which the agent started before it was killed`);
    for await (const _ of poll({ intervalMs: LEFTOVER_POLL_MS, signal })) {
      if (!(await isRunning())) break;
      if (Date.now() > Number(deadline)) signalGroup(pid, "SIGKILL");
    }
  }
  await host.remove(PROGRAMS_PATH);
}

/** Gives a value that tells a process from any other that has had its id, or undefined once it has ended. */
async function processIdentity(host: ReadHost, pid: number): Promise<string | undefined> {
  const stat = await host.readText(`/proc/${pid}/stat`).catch(() => undefined);
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  if (!fields || fields[0] === "Z") return undefined;
  return `${await bootId(host)}/${fields[19]}`;
}
