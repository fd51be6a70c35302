import type { Plan } from "../compile/core/plan.ts";
import { parsePlan, validatePlan } from "../compile/load.ts";
import { treeOf } from "../plan/read/tree.ts";
import type { YamlFile } from "../plan/read/yaml.ts";
import type { ParsedPlan, ValidateOptions } from "../plan/validate.ts";
import { convert, setAside } from "./convert.ts";
import { Documents } from "./documents.ts";
import type { Converted, Note, Surroundings } from "./draft.ts";

/** Converts KubeKey's files into a plan, which may yet lack something. */
export function importFiles(files: readonly YamlFile[], surroundings: Surroundings): Converted {
  return convert(new Documents(files), surroundings);
}

/** Validates a converted plan, and reports mistakes at the lines and fields of KubeKey's files. */
export function validateImport({ document, origins }: Converted, options?: ValidateOptions): ParsedPlan<Plan> {
  return validatePlan(treeOf(document), { file: origins[""]?.file ?? "", lines: {}, origins, unread: true }, options);
}

/** Loads a plan, or KubeKey's files in its place. `tell` gets the notes even if the plan then turns out invalid. */
export function loadFiles(
  files: readonly [YamlFile, ...YamlFile[]],
  surroundings: Surroundings,
  tell: (notes: readonly Note[]) => void,
  options?: ValidateOptions,
): ParsedPlan<Plan> {
  const documents = new Documents(files);
  if (documents.areForeign) {
    const converted = convert(documents, surroundings);
    tell(converted.notes);
    return validateImport(converted, options);
  }
  const plans = documents.all.filter(({ kind }) => kind === "plan");
  // With nothing that calls itself a plan, the first document is one with a wrong header.
  const [plan = documents.all[0], ...more] = plans;
  tell(documents.all.filter((document) => document.kind !== "plan" && document !== plan).map(setAside));
  const trees = plan ? [plan, ...more].map(({ tree }) => tree) : [];
  return parsePlan({ file: plan?.file ?? files[0].file, documents: trees, problems: documents.mistakes }, options);
}
