import { create } from "@bufbuild/protobuf";
import { type ErrorCode, errorCodes } from "./error-codes.ts";
import { type Problem, ProblemSchema, type Source } from "./gen/kkctl/v1/common_pb.ts";

export interface ProblemInit {
  readonly code: ErrorCode;
  /** What went wrong, and on which side. */
  readonly message: string;
  /** What to do about it. */
  readonly remedy: string;
  readonly nodes?: string[];
  readonly step?: string;
  readonly source?: Source;
  readonly warning?: boolean;
}

/** What went wrong and what to do about it, before it has a code and a place. */
export type Advice = Pick<ProblemInit, "message" | "remedy">;

export function problem(init: ProblemInit): Problem {
  return create(ProblemSchema, init);
}

/** The one error type. It holds several problems where they were gathered to be reported at once. */
export class KkError extends Error {
  override readonly name = "KkError";
  readonly problems: readonly Problem[];

  constructor(what: ProblemInit | readonly Problem[], options?: ErrorOptions) {
    const problems = "code" in what ? [problem(what)] : what;
    super(problems.map(({ message }) => message).join("\n"), options);
    this.problems = problems;
  }

  get code(): string {
    return this.problems[0]?.code ?? "internal";
  }
}

export function messageOf(caught: unknown): string {
  // Node.js gives no message of its own when every address of a name fails.
  if (caught instanceof AggregateError && caught.message === "") return caught.errors.map(messageOf).join("; ");
  return caught instanceof Error ? caught.message : String(caught);
}

/** The `code` of a system error, such as ENOENT. */
export function systemCode(caught: unknown): string | undefined {
  return caught instanceof Error && "code" in caught && typeof caught.code === "string" ? caught.code : undefined;
}

/** Normalises anything caught. */
export function toKkError(caught: unknown): KkError {
  if (caught instanceof KkError) return caught;
  const message = messageOf(caught);
  const options = { cause: caught };
  if (["ENOSPC", "EDQUOT"].includes(systemCode(caught) ?? "")) {
    return new KkError({ code: "disk-full", message, remedy: "Free some space and try again." }, options);
  }
  if (caught instanceof Error && caught.name === "AbortError") {
    return new KkError({ code: "cancelled", message, remedy: "Run the command again." }, options);
  }
  return new KkError({ code: "internal", message, remedy: "Try again, and report it if it persists." }, options);
}

/** The problems of anything caught, attributed to a node unless they name one already. */
export function problemsOn(node: string, caught: unknown): Problem[] {
  return toKkError(caught).problems.map((found) => (found.nodes.length > 0 ? found : { ...found, nodes: [node] }));
}

export function hasFailure(problems: readonly Problem[]): boolean {
  return problems.some(({ warning }) => !warning);
}

/** Merges problems that differ only in their nodes, and puts failures before warnings. */
export function groupProblems(problems: readonly Problem[]): Problem[] {
  const groups = new Map<string, Problem>();
  for (const found of problems) {
    const key = JSON.stringify([found.code, found.message, found.step, found.source?.field, found.warning]);
    const group = groups.get(key);
    if (group) group.nodes.push(...found.nodes);
    else groups.set(key, { ...found, nodes: [...found.nodes] });
  }
  return [...groups.values()]
    .map((group) => ({ ...group, nodes: [...new Set(group.nodes)] }))
    .sort((a, b) => Number(a.warning) - Number(b.warning));
}

/** The exit status for these problems: 2 if every failure is refused input, else 1. */
export function exitStatusOf(problems: readonly Problem[]): 1 | 2 {
  const codes: Partial<Record<string, { refusal: boolean }>> = errorCodes;
  const failures = problems.filter(({ warning }) => !warning);
  return failures.length > 0 && failures.every(({ code }) => codes[code]?.refusal) ? 2 : 1;
}

/** Like Promise.all, but a failure reports every problem and not only the first. */
export async function allOrProblems<Value>(promises: readonly Promise<Value>[]): Promise<Value[]> {
  const settled = await Promise.allSettled(promises);
  const problems = settled.flatMap((result) => (result.status === "rejected" ? toKkError(result.reason).problems : []));
  if (problems.length > 0) throw new KkError(problems);
  return settled.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
}
