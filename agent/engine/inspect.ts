import { create } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { harmToAgent } from "../../shared/agent-paths.ts";
import { KkError, problem } from "../../shared/errors.ts";
import { type InspectResponse, InspectResponseSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { Change, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { createRedactor } from "../../shared/redact.ts";
import type { ReadContext, ReadHost } from "../host/host.ts";
import { isKernelPath } from "../host/paths.ts";
import type { Difference, PlannedFile } from "../resources/resource.ts";
import type { Ledger } from "../state/ledger.ts";
import { agentFolder } from "../system/os.ts";
import { fingerprintOf } from "./fingerprint.ts";
import { fileOf, handlerOf, isCurrent, isResource, ownedBy, problemsAt } from "./steps.ts";
import { changeOf } from "./task-scope.ts";
import { describeUnmanage } from "./unmanage.ts";

const STEPS_AT_ONCE = 8;

interface Request {
  readonly steps: readonly Step[];
  readonly secrets: readonly string[];
  readonly summariesOnly?: boolean;
  readonly fingerprint?: Readonly<Record<string, string>>;
}

/** Says what the steps would change. Resources get a host that cannot write. */
export async function inspect(
  ledger: Ledger,
  { steps, secrets, summariesOnly = false, fingerprint = {} }: Request,
  context: ReadContext,
): Promise<InspectResponse> {
  const redact = createRedactor([...secrets, ...ledger.secrets()]);
  const resources: Step[] = [];
  const owing: string[] = [];
  const findings = await pLimit(STEPS_AT_ONCE).map(steps, async (step) => {
    try {
      context.signal.throwIfAborted();
      const noted: Problem[] = [];
      const difference = await differenceOf(ledger, step, context, { resources, noted, summariesOnly });
      const change = difference ? changeOf(step, difference, redact) : unfinished(ledger, step);
      if (change && !difference) owing.push(step.id);
      return {
        changes: change ? [change] : [],
        problems: noted.length > 0 ? problemsAt(step, new KkError(noted), redact) : [],
      };
    } catch (caught) {
      return { changes: [], problems: problemsAt(step, caught, redact) };
    }
  });
  const asPlanned = new Set(steps.filter((_, index) => findings[index]?.changes.length === 0).map(({ id }) => id));
  const ids = new Set(resources.map(({ id }) => id));
  return create(InspectResponseSchema, {
    changes: findings.flatMap(({ changes }) => changes),
    problems: [...findings.flatMap(({ problems }) => problems), ...(await pathConflicts(steps, context.host))],
    ledgerCurrent:
      !ledger.reloadDue &&
      ledger.entries().every(({ id }) => ids.has(id)) &&
      resources.every((step) => isCurrent(ledger.get(step.id), step)),
    unfinished: owing,
    fingerprints: Object.fromEntries(
      await pLimit(STEPS_AT_ONCE).map(Object.entries(fingerprint), async ([id, path]) => [
        id,
        asPlanned.has(id) ? "" : await fingerprintOf(path, ledger.get(id), context),
      ]),
    ),
  });
}

async function differenceOf(
  ledger: Ledger,
  step: Step,
  context: ReadContext,
  { resources, noted, summariesOnly }: { resources: Step[]; noted: Problem[]; summariesOnly: boolean },
): Promise<Difference | undefined> {
  const entry = ledger.get(step.id);
  const { kind } = step;
  if (kind.case === "release") return entry && describeUnmanage(entry, context);
  if (kind.case === "revert") return { summary: `revert ${kind.value.taskIds.join(", ")}` };
  const handler = handlerOf(step, context.host);
  if (!isResource(handler)) {
    const difference = handler.readOnly ? undefined : await handler.guard(kind.value, context);
    return difference && { irreversible: true, ...difference };
  }
  resources.push(step);
  const observing = { ...context, owned: ownedBy(entry, step) };
  const state = await handler.observe(kind.value, observing);
  const difference = handler.compare(kind.value, state);
  noted.push(...(handler.problems?.(state) ?? []));
  if (!difference || !handler.diff || summariesOnly) return difference;
  return { ...difference, diff: await handler.diff(kind.value, observing) };
}

/** Gives what a task that failed or was cut off still owes for a step that looks right. */
function unfinished(ledger: Ledger, { id }: Step): Change | undefined {
  const restarts = ledger.restarts.filter(({ step }) => step === id).map(({ unit }) => unit);
  if (restarts.length === 0 && ledger.get(id)?.verified !== false) return undefined;
  const summary = restarts.length > 0 ? `restart ${restarts.join(", ")} for ${id}` : `verify ${id}`;
  return changeOf({ id, restart: restarts }, { summary }, (text) => text);
}

/** Finds what only the node's links can show: two paths to one file, or a path of the agent's or the kernel's. */
export async function pathConflicts(steps: readonly Step[], host: ReadHost): Promise<Problem[]> {
  const problems: Problem[] = [];
  const writers = new Map<string, Step>();
  for (const step of steps) {
    const path = fileOf(step)?.path;
    // A path that cannot be resolved is reported by its own step.
    const real = path && (await host.realPath(path).catch(() => undefined));
    const earlier = real ? writers.get(real) : undefined;
    const advice =
      harmToAgent(step, real, agentFolder()) ?? ofKernel(real) ?? (earlier && clash(fileOf(earlier), fileOf(step)));
    if (advice)
      problems.push(
        problem({ code: "path-conflict", ...advice, step: step.id, source: step.source ?? earlier?.source }),
      );
    if (real) writers.set(real, step);
  }
  return problems;
}

function ofKernel(path = ""): { message: string; remedy: string } | undefined {
  if (!isKernelPath(path)) return undefined;
  return {
    message: `${path} is the kernel's, and cannot be replaced as a file can`,
    remedy: "Use `sysctls` for a setting in /proc/sys, and a unit or a hook for any other.",
  };
}

function clash(first?: PlannedFile, second?: PlannedFile): { message: string; remedy: string } | undefined {
  const apart = first?.marker !== undefined && second?.marker !== undefined && first.marker !== second.marker;
  if (apart || first?.path === second?.path) return undefined;
  return {
    message: `${first?.path} and ${second?.path} are one file on the node, through a symbolic link`,
    remedy: "Keep one of the two entries.",
  };
}
