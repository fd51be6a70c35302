import type { JsonValue, Message } from "@bufbuild/protobuf";
import { KkError, toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import { type Redactor, redactProblem } from "../../shared/redact.ts";
import type { ReadHost } from "../host/host.ts";
import { handlers } from "../resources/index.ts";
import type { Action, ManagedUnit, NodeView, ObserveContext, PlannedFile, Resource } from "../resources/resource.ts";
import { decodeStep, encodeStep, type LedgerEntry, type SavedFile } from "../state/records.ts";

/** A resource as the engine sees it, whatever its spec and state are. */
export type AnyResource = Resource<unknown, unknown>;

/** What carries out one kind of step. */
export type Handler = AnyResource | Action<unknown>;

const HANDLERS: Partial<Record<string, Handler>> = handlers;

/** Gives a step's handler. It throws unless this agent can carry out the whole step on this host. */
export function handlerOf(step: Step, host: ReadHost): Handler {
  const handler = HANDLERS[step.kind.case ?? ""];
  if (!handler || step.$unknown?.length || (step.kind.value as Message).$unknown?.length) {
    throw new KkError({
      code: "host-unsupported",
      message: `the node's agent, version ${PRODUCT_VERSION}, does not know this kind of step, or one of its settings`,
      remedy: "Run `kkctl agent upgrade`.",
    });
  }
  if (host.confined && (!handler.filesOnly || step.restart.length > 0)) {
    throw new KkError({
      code: "host-unsupported",
      message: "the node's agent was started with --root, so it manages only files and restarts nothing",
      remedy: "Leave this out of the plan for that node, or start the agent without --root.",
    });
  }
  return handler;
}

/** Whether a handler is a resource, as opposed to an action. */
export function isResource(handler: Handler): handler is AnyResource {
  return "observe" in handler;
}

/** Decodes the step of a ledger entry or an intent, and gives its resource. */
export function resourceOf(stored: JsonValue, host: ReadHost): { step: Step; spec: unknown; resource: AnyResource } {
  const step = decodeStep(stored);
  return { step, spec: step.kind.value, resource: handlerOf(step, host) as AnyResource };
}

/** Whether the ledger has exactly this step, applied and verified. */
export function isCurrent(entry: LedgerEntry | undefined, step: Step): boolean {
  return entry?.verified === true && JSON.stringify(entry.step) === JSON.stringify(encodeStep(step));
}

/** Gives what the ledger knows of a step's resource, or undefined if the entry is of another kind. */
export function ownedBy(entry: LedgerEntry | undefined, step: Step): ObserveContext<unknown, unknown>["owned"] {
  if (!entry) return undefined;
  const { kind } = decodeStep(entry.step);
  return kind.case === step.kind.case ? { spec: kind.value, original: entry.original, memo: entry.memo } : undefined;
}

/** Turns anything caught into problems, with secrets blanked, that name the step and its place in the plan. */
export function problemsAt(step: Step | undefined, caught: unknown, redact: Redactor): Problem[] {
  return toKkError(caught).problems.map((found) => ({
    ...redactProblem(found, redact),
    step: found.step || (step?.id ?? ""),
    source: found.source ?? step?.source,
  }));
}

/** Gives the resource of a step's kind, or undefined for any other kind. */
export function resourceFor({ kind }: Step): AnyResource | undefined {
  const handler = HANDLERS[kind.case ?? ""];
  return handler && isResource(handler) ? handler : undefined;
}

/** Gives the action of a step's kind, or undefined for any other kind. */
export function actionFor({ kind }: Step): Action<unknown> | undefined {
  const handler = HANDLERS[kind.case ?? ""];
  return handler && !isResource(handler) ? handler : undefined;
}

/** Gives the file that a step writes, if it stands for one. */
export function fileOf(step: Step): PlannedFile | undefined {
  return resourceFor(step)?.file?.(step.kind.value);
}

/** Gives the unit that a step looks after, if it does. */
export function unitOf(step: Step): ManagedUnit | undefined {
  return resourceFor(step)?.unit?.(step.kind.value);
}

/** Lets every resource refuse a task as a whole. */
export async function refuseHarmfulSteps(steps: readonly Step[], node: NodeView): Promise<void> {
  for (const resource of allResources()) await resource.refuseSteps?.(steps, node);
}

/** Lets every resource refuse a revert that would put these files back. */
export async function refuseHarmfulRevert(saved: readonly SavedFile[], node: NodeView): Promise<void> {
  for (const resource of allResources()) await resource.refuseRevert?.(saved, node);
}

function allResources(): AnyResource[] {
  return Object.values<Handler>(handlers).filter(isResource);
}
