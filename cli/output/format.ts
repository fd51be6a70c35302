import { Option } from "commander";

export interface OutputOptions {
  readonly output: "text" | "json";
}

export const PLAN_ARGUMENT = "a plan, KubeKey's files with commas between, or - for standard input";

export function outputOption(): Option {
  return new Option("-o, --output <format>", "how to print the result").choices(["text", "json"]).default("text");
}

export function verboseOption(): Option {
  return new Option("-v, --verbose", "print plain lines, with the output of programs on the nodes");
}

export function printJson(value: unknown): void {
  process.stdout.write(`${JSON.stringify(value, undefined, 2)}\n`);
}

/** Help text for `addHelpText("after", …)`. */
export function example(...commandLines: string[]): string {
  return `\nExample:\n${commandLines.map((line) => `  ${line}`).join("\n")}`;
}

/** Text from nodes and files must not steer the operator's terminal. */
export function printable(text: string): string {
  return text.replace(/\r\n?/g, "\n").replace(/[^\P{Cc}\n\t]/gu, "\uFFFD");
}

/** A line of progress. */
export function note(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}

/** Gathers a flag that may be repeated, or given a list with commas. */
export function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, ...value.split(",").map((item) => item.trim())];
}
