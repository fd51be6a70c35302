import type { Converted } from "../../../kubekey/draft.ts";
import { importFiles, validateImport } from "../../../kubekey/load.ts";
import { writePlan } from "../../../kubekey/write.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { printNotes, readSources, surroundingsAt } from "../../../supply/plan-files/sources.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

/** `kkctl import`. It prints the plan even with mistakes, since that may be easier to mend than KubeKey's files. */
export async function runImport(
  paths: readonly string[],
  options: OutputOptions & { readonly verbose?: boolean },
): Promise<void> {
  const { files, folder } = await readSources(paths);
  const converted = importFiles(files, surroundingsAt(folder));
  printNotes(converted.notes, options.verbose);
  const notes = converted.notes.map(({ kind, warning, source: { file, line, field }, text }) => ({
    kind,
    warning,
    file,
    line,
    field,
    text,
  }));
  const json = { plan: converted.document, notes };
  report(options, { text: writePlan(converted), json, problems: mistakesOf(converted) });
}

function mistakesOf(converted: Converted): readonly Problem[] {
  try {
    validateImport(converted, { hostless: true });
    return [];
  } catch (caught) {
    if (!(caught instanceof KkError)) throw caught;
    const saidAlready = converted.notes.some(({ kind }) => kind === "missing");
    return caught.problems.filter(({ message }) => !(saidAlready && message === "version is missing"));
  }
}
