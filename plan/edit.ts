import type { PlanInput } from "../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { RegistryModel } from "../shared/registry/model.ts";
import type { FieldPath } from "./mistakes.ts";
import { buildRegistryModel } from "./model/registries.ts";
import type { ValidPlan } from "./plan.ts";
import type { PlanDocument, Spec } from "./schema/document.ts";
import { textFieldsOf } from "./secrets.ts";

/** The plan with another `spec`, and with the registry model of that one. */
export function withSpec<Kind extends Pick<ValidPlan, "locate">>(
  plan: Kind,
  spec: Spec,
): Kind & Pick<ValidPlan, "spec" | "registryModel"> {
  let model: RegistryModel | undefined;
  return { ...plan, spec, registryModel: () => (model ??= buildRegistryModel({ spec, locate: plan.locate })) };
}

/** A plan as it is sent and stored, with a change to its document. The result has yet to be validated. */
export function editInput(input: PlanInput, edit: (document: PlanDocument) => void): PlanInput {
  const document = documentOf(input);
  edit(document);
  return { ...input, document: JSON.stringify(document) };
}

/** The document of a plan that is known to be valid, as it was written. */
export function documentOf({ document }: PlanInput): PlanDocument {
  return JSON.parse(document);
}

/** The plan with a stand-in for each value that has not been read, for work that needs no secret. */
export function withStandIns<Kind extends ValidPlan>(plan: Kind): Kind {
  const unread = textFieldsOf(plan.spec).filter(({ value }) => typeof value !== "string");
  return withSpec(
    plan,
    unread.reduce((spec, { path }) => replaced(spec, path) as Spec, plan.spec),
  );
}

function replaced(parent: unknown, [key, ...rest]: FieldPath): unknown {
  if (key === undefined) return "unread";
  const child = replaced((parent as Record<string, unknown>)[key], rest);
  return Array.isArray(parent) ? parent.with(Number(key), child) : { ...(parent as object), [key]: child };
}
