import { KkError, problem } from "../../shared/errors.ts";

/** `--yes` is no acknowledgement: it only skips the prompt. */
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
