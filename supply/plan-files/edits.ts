import type { Plan } from "../../compile/core/plan.ts";
import { planFromInput } from "../../compile/load.ts";
import { withSpec } from "../../plan/edit.ts";
import { registryNode } from "../../plan/model/nodes.ts";
import { entryFor, registryEntries } from "../../plan/model/registries.ts";
import type { PlanDocument } from "../../plan/schema/document.ts";
import type { LoadedPlan } from "./read-plan.ts";

/** What a node needs does not depend on where it is, so a plan with no nodes yet is given one. */
export function withAnyNode(loaded: LoadedPlan): LoadedPlan {
  if (loaded.plan.spec.nodes.length > 0) return loaded;
  const document = JSON.parse(loaded.input.document);
  const { kubernetes } = loaded.plan.spec;
  const roles = kubernetes ? ["control-plane", "worker", ...(kubernetes.etcd.systemd ? ["etcd"] : [])] : [];
  document.spec.nodes = [{ name: "any", address: "192.0.2.1", roles }];
  return { ...loaded, plan: planFromInput({ ...loaded.input, document: JSON.stringify(document) }) };
}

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
  return { ...loaded, input, plan: withSpec(loaded.plan, spec) };
}

function entryNeedingCa({ spec }: Plan): string | undefined {
  const { registry } = spec.images;
  if (!registry || !registryNode(spec) || spec.ownRegistry.cert || registry.scheme === "http") return undefined;
  const entry = entryFor(registryEntries(spec), registry);
  return !entry || entry.settings.plainHTTP || entry.settings.skipVerify || entry.host.scheme === "http"
    ? undefined
    : entry.key;
}
