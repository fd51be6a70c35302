import { create } from "@bufbuild/protobuf";
import { distance } from "fastest-levenshtein";
import { KkError, problem } from "../shared/errors.ts";
import { type Problem, type Source, SourceSchema } from "../shared/gen/kkctl/v1/common_pb.ts";

/** Records a mistake at a field. */
export type Report = (path: FieldPath, message: string, remedy: string) => void;

/** The line of each field, by its formatted path. */
export type Lines = Record<string, number>;

/** Where a plan's fields were written. */
export interface Places {
  readonly file: string;
  readonly lines: Lines;
  /** The source of each field of a plan that was converted from other files. It takes the place of `lines`. */
  readonly origins?: Record<string, Source>;
}

export type FieldPath = readonly (string | number)[];

export function formatField(path: FieldPath): string {
  return path.reduce<string>(childField, "");
}

export function childField(parent: string, key: string | number): string {
  if (typeof key === "number" || !/^[\w-]+$/.test(key)) return `${parent}[${JSON.stringify(key)}]`;
  return parent === "" ? key : `${parent}.${key}`;
}

export function sourceAt(file: string, line: number, field = ""): Source {
  return create(SourceSchema, { file, line, field });
}

/** Where a field was written, or else its nearest parent. */
export function locateField({ file, lines, origins }: Places, path: FieldPath): Source {
  for (let length = path.length; length >= 0; length--) {
    const field = formatField(path.slice(0, length));
    const [line, origin] = [lines[field], origins?.[field]];
    if (origin?.line) return sourceAt(origin.file, origin.line, origin.field || formatField(path));
    if (typeof line === "number") return sourceAt(file, line, formatField(path));
  }
  return sourceAt(file, 0, formatField(path));
}

export function mistake({ file, line, field }: Source, message: string, remedy: string): Problem {
  const source = sourceAt(file, line, shortened(withoutLogin(field)));
  return problem({ code: "plan-invalid", message: shortened(withoutLogin(message)), remedy, source });
}

/** Hides the password in any address, since a message may quote a value from the plan. */
export function withoutLogin(text: string): string {
  return text.includes("@") ? text.replace(/:(?!\/\/)\S{1,512}@(?!sha256:)/g, ":***@") : text;
}

/** An error that holds a single mistake. */
export function refusal(source: Source, message: string, remedy: string): KkError {
  return new KkError([mistake(source, message, remedy)]);
}

/** The choice that `word` is most likely a misspelling of, if any is close. */
export function nearest(word: string, choices: Iterable<string>): string | undefined {
  const typed = word.toLowerCase().replace(/[_-]/g, "");
  let best: string | undefined;
  let least = Math.min(Math.max(typed.length / 3, 1) + 1, 4);
  for (const choice of choices) {
    const apart = distance(typed, choice.toLowerCase().replace(/[_-]/g, ""));
    if (apart < least) [best, least] = [choice, apart];
  }
  return best;
}

/** A remedy that names the nearest choice, or else lists them all. */
export function suggest(word: string, choices: readonly string[]): string {
  const guess = nearest(word, choices);
  return guess === undefined ? `Use one of: ${choices.join(", ")}.` : `Did you mean "${guess}"?`;
}

function shortened(message: string): string {
  return message.length <= 400 ? message : `${message.slice(0, 150)}…${message.slice(-150)}`;
}
