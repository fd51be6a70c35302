import { createInterface } from "node:readline";
import { KkError, problem } from "../../../shared/errors.ts";

export function canAsk(): boolean {
  return process.stdin.isTTY === true && process.stderr.isTTY === true;
}

/** Asks a question, and throws unless the answer is yes. End of input and Ctrl-C count as no. */
export async function confirm(question: string): Promise<void> {
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string | undefined>((resolve) => {
    prompt.once("close", () => resolve(undefined)).question(`${question} [y/N] `, resolve);
  });
  prompt.close();
  if (answer === undefined) process.stderr.write("\n");
  if (/^y(es)?$/i.test(answer?.trim() ?? "")) return;
  throw new KkError({ code: "cancelled", message: "nothing was changed", remedy: "Answer y, or give --yes." });
}

/** Throws unless --acknowledge covers every KubeKey field that was not imported. `--yes` covers none. */
export function requireAcknowledged(
  notImported: Readonly<Record<string, string>> = {},
  acknowledged: readonly string[] = [],
): void {
  const covers = (field: string, given: string): boolean =>
    given === "all" || (field.startsWith(given) && /^($|[.[])/.test(field.slice(given.length)));
  const open = Object.entries(notImported).filter(([field]) => !acknowledged.some((given) => covers(field, given)));
  if (open.length === 0) return;
  throw new KkError(
    open.map(([field, text]) => {
      const word = /^[\w.-]+$/.test(field) ? field : `'${field}'`;
      const remedy = `To go on without it, add --acknowledge ${word}, or take it out of the file.`;
      return problem({ code: "not-imported", message: `${field} ${text}`, remedy });
    }),
  );
}
