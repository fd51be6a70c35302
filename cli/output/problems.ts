import { exitStatusOf, groupProblems, hasFailure } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { hanging } from "../../shared/terminal.ts";
import { someOf } from "../../shared/words.ts";
import { type OutputOptions, oneLine, printJson } from "./format.ts";

interface Result {
  readonly text?: string;
  readonly json?: object;
  readonly problems?: readonly Problem[];
}

const MOST_NAMES = 12;
const LONG_REMEDY = 300;

export function printProblems(problems: readonly Problem[]): void {
  let above = "";
  for (const found of groupProblems(problems)) {
    // A long remedy, repeated for each node of a fleet, would bury the messages.
    const repeats = found.remedy === above && above.length > LONG_REMEDY;
    process.stderr.write(formatProblem(repeats ? { ...found, remedy: "As above." } : found));
    above = found.remedy;
  }
}

/**
 * Ends a command: its result on stdout, its problems on stderr, and the exit status that they call for.
 * As JSON the result is one object, with `ok` and `problems` beside its own fields.
 */
export function report({ output }: OutputOptions, { text = "", json, problems = [] }: Result): void {
  printProblems(problems);
  if (hasFailure(problems)) process.exitCode = exitStatusOf(problems);
  if (output === "json") printJson({ ok: !hasFailure(problems), ...json, problems: problemsJson(problems) });
  else process.stdout.write(text);
}

export function problemsJson(problems: readonly Problem[]): object[] {
  return groupProblems(problems).map(({ warning, code, message, remedy, nodes, step, source }) => ({
    severity: warning ? "warning" : "error",
    code,
    message,
    remedy,
    nodes,
    step: step || null,
    source: source ? { file: source.file, line: source.line || null, field: source.field || null } : null,
  }));
}

export function formatNodes(nodes: readonly string[]): string {
  return someOf(nodes, MOST_NAMES);
}

function formatProblem({ code, message, remedy, nodes, step, source, warning }: Problem): string {
  const place = source && [source.file, source.line].filter(Boolean).join(":");
  const details = [
    [nodes.length > 1 ? "nodes" : "node", formatNodes(nodes)],
    ["step", step],
    ["plan", [place, source?.field].filter(Boolean).join(" ")],
    ["remedy", remedy],
  ].flatMap(([label, value]) => (value ? [`  ${`${label}:`.padEnd(8)}${hanging(value, 10)}\n`] : []));
  const headline = `${warning ? "warning" : "error"} [${oneLine(code)}] ${hanging(message)}\n`;
  return headline + details.join("");
}
