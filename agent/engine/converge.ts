import { KkError } from "../../shared/errors.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { secretsIn } from "../../shared/redact.ts";
import { flushDisks } from "../host/mounts.ts";
import type { Action, Difference } from "../resources/resource.ts";
import { encodeStep, type LedgerEntry } from "../state/records.ts";
import { requestRestart } from "./restarts.ts";
import { type AnyResource, isCurrent, ownedBy, resourceFor, resourceOf } from "./steps.ts";
import type { TaskScope } from "./task-scope.ts";
import { unmanage } from "./unmanage.ts";

/** Brings a resource to its spec: observes, compares, journals the intent, applies, verifies, and records success. */
export async function converge(task: TaskScope, step: Step, resource: AnyResource): Promise<void> {
  const { id, kind } = step;
  const { ledger } = task;
  // An id that now names another kind of resource unmanages the old one first.
  if (ledger.get(id) && !ownedBy(ledger.get(id), step)) await unmanage(task, step, false);

  const previous = ledger.get(id);
  const context = { ...task.contextFor(id, true), owned: ownedBy(previous, step) };
  const state = await resource.observe(kind.value, context);
  const difference = resource.compare(kind.value, state);
  if (!difference && isCurrent(previous, step))
    return resource.alwaysVerified ? resource.verify?.(kind.value, context) : undefined;

  const applied = { step: encodeStep(step), secrets: secretsIn([step], task.request.secrets) };
  const first: LedgerEntry = { id, order: ledger.nextOrder(), original: state, files: [], ...applied, verified: false };
  const base = previous ?? first;
  // The entry comes first, so that a step that fails half-way still leaves a record of what it replaced.
  const secrets = [...new Set([...(previous?.secrets ?? []), ...applied.secrets])];
  task.record({
    type: "entry",
    id,
    entry: { ...base, original: resource.withoutSecrets?.(base.original) ?? base.original, secrets, verified: false },
    previous: previous ?? null,
  });

  if (difference) {
    task.intend(step, difference, resource.revert && { step: applied.step, before: state });
    for (const unit of step.restart) requestRestart(task, { unit, step: id });
    if (!resource.filesOnly) await task.beforeActing(); // a write through `files` syncs by itself
    await resource.apply(kind.value, state, context);
    if (difference.irreversible) await flushDisks(context.host);
    const { original, memo } = ledger.get(id) ?? first;
    const after = await resource.observe(kind.value, { ...context, owned: { spec: kind.value, original, memo } });
    const remaining = resource.compare(kind.value, after);
    if (remaining) throw notVerified(remaining);
  }
  await resource.verify?.(kind.value, context);
  task.record({ type: "entry", id, entry: { ...(ledger.get(id) ?? first), ...applied, verified: true } });
}

/** Looks at a resource again as its task ends, and throws if a later hook or service has undone it. */
export async function refuseUndone(task: TaskScope, step: Step): Promise<void> {
  const { id, kind } = step;
  const entry = task.ledger.get(id);

  if (!entry || !resourceFor(step)?.isEasilyUndone?.(kind.value) || !isCurrent(entry, step)) return;
  const { spec, resource } = resourceOf(entry.step, task.host);
  const state = await resource.observe(spec, { ...task.contextFor(id, false), owned: ownedBy(entry, step) });
  const remaining = resource.compare(spec, state);
  if (remaining) throw notVerified(remaining);
}

/** Runs an action unless its guard finds nothing to do. The intent is journalled first. */
export async function act(task: TaskScope, step: Step, action: Action<unknown>): Promise<void> {
  const { stop, cancelled } = task.control;
  // What changes nothing can be cut short when the task is told to stop.
  const signal = action.readOnly || action.outlivesAgent ? stop : action.interruptible ? cancelled : task.signal;
  const context = { ...task.contextFor(step.id, false), signal };
  const difference = await action.guard(step.kind.value, context);
  if (!difference) return;
  if (action.readOnly) {
    task.control.report({ step: step.id, kind: { case: "started", value: task.redact(difference.summary) } });
  } else {
    task.intend(step, { irreversible: true, ...difference });
    for (const unit of step.restart) requestRestart(task, { unit, step: step.id });
    await task.beforeActing();
  }
  await action.run(step.kind.value, context);
  if (!action.readOnly) await flushDisks(context.host);
}

function notVerified({ summary }: Difference): KkError {
  return new KkError({
    code: "not-verified",
    message: `the step ran, but this is still to do: ${summary}`,
    remedy: "Look for something else on the node that undoes it, then apply again.",
  });
}
