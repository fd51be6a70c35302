import { InvalidArgumentError, Option } from "commander";
import { duration } from "../plan/schema/fields.ts";
import { KkError } from "../shared/errors.ts";

const LONGEST_SECONDS = 10 * 365 * 86_400;
export const PLAN_ARGUMENT = "a plan or KubeKey's files, then any overlays, with commas between; - is standard input";

/** The --context flag. It is declared here and not in client/, so that declaring a command does not load gRPC. */
export function contextOption(): Option {
  return new Option("--context <name>", "the coordinator to use, if not the current one").env("KKCTL_CONTEXT");
}

export function secondsOf(flag: string, text: string): number {
  const seconds = duration.safeParse(text).data;
  if (seconds !== undefined && seconds <= LONGEST_SECONDS) return seconds;
  const message = `${flag} ${text} is not a duration of up to ten years`;
  throw new KkError({ code: "usage", message, remedy: "Write one such as 90s, 5m, 12h or 30d." });
}

/** The nodes with these names, or all if none is named. */
export function chosen<Node>(all: readonly Node[], names: readonly string[], nameOf: (node: Node) => string): Node[] {
  const unknown = names.filter((name) => !all.some((node) => nameOf(node) === name));
  if (unknown.length === 0) return all.filter((node) => names.length === 0 || names.includes(nameOf(node)));
  const message = `the plan has no node ${unknown.join(", ")}`;
  throw new KkError({ code: "not-found", message, remedy: "Give the names as the plan has them." });
}

export function outputOption(): Option {
  return new Option("-o, --output <format>", "how to print the result").choices(["text", "json"]).default("text");
}

export function verboseOption(): Option {
  return new Option("-v, --verbose", "print plain lines, with the output of programs on the nodes");
}

/** Help text for `addHelpText("after", …)`. */
export function example(...commandLines: string[]): string {
  return `\nExample:\n${commandLines.map((line) => `  ${line}`).join("\n")}`;
}

/** Gathers a flag that may be repeated, or given a list with commas. */
export function repeatable(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, ...value.split(",").map((item) => item.trim())];
}

/** Gathers a repeated flag. Unlike `repeatable`, it leaves commas alone, as a path may hold them. */
export function repeated(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value];
}

/** Makes a parser for a flag that takes a whole number in this range. */
export function between(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}
