import { Option } from "commander";

export interface OutputOptions {
  readonly output: "text" | "json";
}

/** What moves the cursor, starts a line unseen, or turns the direction of what follows. */
const STEERING = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u2028\u2029]/gu;

export const PLAN_ARGUMENT = "a plan, KubeKey's files with commas between, or - for standard input";

export function outputOption(): Option {
  return new Option("-o, --output <format>", "how to print the result").choices(["text", "json"]).default("text");
}

export function verboseOption(): Option {
  return new Option("-v, --verbose", "print plain lines, with the output of programs on the nodes");
}

export function printJson(value: unknown): void {
  process.stdout.write(`${jsonText(value, 2)}\n`);
}

/** JSON that is safe to show. A parser gets every character back. */
function jsonText(value: unknown, indent?: number): string {
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, undefined, indent).replace(STEERING, escaped);
}

/** Help text for `addHelpText("after", …)`. */
export function example(...commandLines: string[]): string {
  return `\nExample:\n${commandLines.map((line) => `  ${line}`).join("\n")}`;
}

/** Text from nodes and files must not steer the operator's terminal. */
export function printable(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(STEERING, "\uFFFD");
}

/** The same, with its later lines set in, so that none can pass for one of kkctl's own. */
export function hanging(text: string, indent = 4): string {
  return printable(text).replaceAll("\n", `\n${" ".repeat(indent)}`);
}

/** A line of progress. */
export function note(line: string): void {
  process.stderr.write(`${hanging(line)}\n`);
}

/** Gathers a flag that may be repeated, or given a list with commas. */
export function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, ...value.split(",").map((item) => item.trim())];
}
