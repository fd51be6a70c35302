import { entryFor, registryEntries, registryNode } from "../../coordinator/compile/index.ts";
import { type Plan, type PlanDocument, planFromInput } from "../../coordinator/plan/index.ts";
import type { LoadedPlan } from "../plan/index.ts";

/** Whether the plan's own registry has a CA that only its node can tell. */
export function needsRegistryCa(plan: Plan): boolean {
  return entryNeedingCa(plan) !== undefined;
}

/** Writes that CA into the plan, as if the operator had, so that kkctl and every node trust it. */
export function withOwnRegistry(loaded: LoadedPlan, caPem: string | undefined): LoadedPlan {
  const key = entryNeedingCa(loaded.plan);
  const document: PlanDocument = JSON.parse(loaded.input.document);
  const settings = key === undefined ? undefined : document.spec.registries?.[key];
  if (!caPem || key === undefined || !settings) return loaded;
  settings.ca = caPem;
  const input = { ...loaded.input, document: JSON.stringify(document) };
  // The input has no SSH secrets, so those come from the plan as it was.
  const spec = { ...loaded.plan.spec, registries: planFromInput(input).spec.registries };
  return { ...loaded, input, plan: { ...loaded.plan, spec } };
}

function entryNeedingCa({ spec }: Plan): string | undefined {
  const { registry } = spec.images;
  if (!registry || !registryNode(spec) || spec.ownRegistry.cert || registry.scheme === "http") return undefined;
  const entry = entryFor(registryEntries(spec), registry);
  return !entry || entry.settings.plainHTTP || entry.settings.skipVerify || entry.host.scheme === "http"
    ? undefined
    : entry.key;
}
