import { KkError, toKkError } from "../../shared/errors.ts";

/** Like Promise.all, but a failure reports every problem and not only the first. */
export async function allOrProblems<Value>(promises: readonly Promise<Value>[]): Promise<Value[]> {
  const settled = await Promise.allSettled(promises);
  const problems = settled.flatMap((result) => (result.status === "rejected" ? toKkError(result.reason).problems : []));
  if (problems.length > 0) throw new KkError(problems);
  return settled.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
}
