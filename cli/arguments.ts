import { duration } from "../coordinator/plan/index.ts";
import { KkError } from "../shared/errors.ts";
import { InvalidValue } from "../shared/values/invalid-value.ts";

const LONGEST_SECONDS = 10 * 365 * 86_400;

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

/** Parses what was typed on the command line, where a bad value is a mistake of usage. */
export function parseArgument<Value>(parse: (text: string) => Value, text: string): Value {
  try {
    return parse(text);
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    throw new KkError({ code: "usage", message: caught.message, remedy: caught.remedy });
  }
}
