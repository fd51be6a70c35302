import type { Check } from "../plan/checks/check.ts";
import { refusal, sourceAt } from "../plan/mistakes.ts";
import { type Tree, treeOf } from "../plan/read/tree.ts";
import { readYaml, type YamlFile } from "../plan/read/yaml.ts";
import type { PlanDocument } from "../plan/schema/document.ts";
import { type Origin, type ParsedPlan, type ValidateOptions, validate } from "../plan/validate.ts";
import type { PlanInput } from "../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Plan } from "./core/plan.ts";
import { imageNamesDiffer } from "./images/planned.ts";
import { bindVariants, variantChecks } from "./variants.ts";

/** A plan from YAML or JSON. It reads no other file, so `{env}`, `{file}` and `source` stay as written. */
export function loadPlan(bytes: Uint8Array, file: string): Plan {
  return parsePlan(readYaml(bytes, file)).plan;
}

export function parsePlan({ file, documents, problems }: YamlFile, options?: ValidateOptions): ParsedPlan<Plan> {
  const [tree, second] = documents;
  if (!tree) throw refusal(sourceAt(file, 1), "the file is empty", "Start from the output of `kkctl init`.");
  if (second) throw refusal(sourceAt(file, second.line), "the file has a second document", "Keep one plan in a file.");
  return validatePlan(tree, { file, problems, unread: true }, options);
}

export function planFromDocument(document: PlanDocument): Plan {
  return validatePlan(treeOf(document), { file: "" }).plan;
}

export function planFromInput({ document, file, lines, origins }: PlanInput, options?: ValidateOptions): Plan {
  let value: unknown;
  try {
    value = JSON.parse(document);
  } catch {
    throw refusal(sourceAt(file, 0), "the plan that was sent is not JSON", "Send it with kkctl.");
  }
  return validatePlan(treeOf(value), { file, lines, origins }, options).plan;
}

/** Validates a tree, and binds the plan to its variants. It throws every mistake at once. */
export function validatePlan(tree: Tree, origin: Origin, options?: ValidateOptions): ParsedPlan<Plan> {
  const uniqueImageNames: Check = (spec, report) => imageNamesDiffer(bindVariants(spec), undefined, report);
  const parsed = validate(tree, origin, { ...options, moreChecks: [uniqueImageNames, ...variantChecks] });
  return { ...parsed, plan: { ...parsed.plan, ...bindVariants(parsed.plan.spec) } };
}
