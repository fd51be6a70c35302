import { yamlDocuments } from "../../../compile/core/encoding.ts";
import { compileProblems, unmatchedEntryWarnings } from "../../../compile/preview/validate.ts";
import { KkError } from "../../../shared/errors.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import { counted } from "../../../shared/words.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { offlineAddresses } from "./render.ts";

export interface ValidateFlags extends OutputOptions {
  readonly inputs?: boolean;
  readonly verbose?: boolean;
  readonly print?: boolean;
}

export async function validate(path: string, flags: ValidateFlags): Promise<void> {
  const { plan, unresolved } = await readPlan(path, { verbose: flags.verbose, ...(!flags.inputs && { needs: [] }) });
  const problems = compileProblems(plan, offlineAddresses(plan).addresses);
  if (problems.length > 0) throw new KkError(problems);
  const { name, spec } = plan;
  const kubernetes = spec.kubernetes ? formatVersion(spec.kubernetes.version) : null;
  const purpose = kubernetes ? `Kubernetes ${kubernetes}` : "hosts only";
  report(flags, {
    text: flags.print
      ? yamlDocuments(unresolved ?? {})
      : `The plan ${name} is valid: ${counted(spec.nodes.length, "node")}, ${purpose}.\n`,
    json: { plan: name, nodes: spec.nodes.length, kubernetes, ...(flags.print && { document: unresolved }) },
    problems: unmatchedEntryWarnings(plan),
  });
}
