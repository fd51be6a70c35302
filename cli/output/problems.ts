import { groupProblems } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { printable } from "./format.ts";

const MOST_NAMES = 12;

export function printProblems(problems: readonly Problem[]): void {
  for (const found of groupProblems(problems)) process.stderr.write(formatProblem(found));
}

export function formatNodes(nodes: readonly string[]): string {
  const rest = nodes.length - MOST_NAMES;
  return nodes.slice(0, MOST_NAMES).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

function formatProblem({ code, message, remedy, nodes, step, source, warning }: Problem): string {
  const place = source && [source.file, source.line].filter(Boolean).join(":");
  const details = [
    [nodes.length > 1 ? "nodes" : "node", formatNodes(nodes)],
    ["step", step],
    ["plan", [place, source?.field].filter(Boolean).join(" ")],
    ["remedy", remedy],
  ].flatMap(([label, value]) => (value ? [`  ${`${label}:`.padEnd(8)}${value}\n`] : []));
  const headline = `${warning ? "warning" : "error"} [${code}] ${message.replaceAll("\n", "\n    ")}\n`;
  return printable(headline + details.join(""));
}
