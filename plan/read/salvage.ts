import * as z from "zod";
import { type FieldPath, type Report, suggest, withoutLogin } from "../mistakes.ts";
import { fieldOf, formOf, isRecord, isText, isTransformed, optionForValue, type Schema } from "./schema-form.ts";

/** What reading a field throws if its mistake is already reported. It is a symbol, as it needs no stack. */
const BROKEN = Symbol("a field with a mistake");

type Part = readonly [key: string | number, value: unknown];

const WANTED = {
  object: "a mapping of KEY: VALUE",
  record: "a mapping of KEY: VALUE",
  array: "a list",
  string: "text",
  number: "a whole number",
  boolean: "true or false",
  any: "a JSON value",
} as const;

/** Runs `work`, and gives it up quietly if it reads a field that has a mistake. */
export function unlessBroken(work: () => void): void {
  try {
    work();
  } catch (caught) {
    if (caught !== BROKEN) throw caught;
  }
}

/**
 * Parses as much of a value as is valid and reports the rest, so that checks across fields can still run.
 * The result may be read only inside `unlessBroken` if anything was reported.
 */
export function salvage(schema: Schema, value: unknown, path: FieldPath, report: Report): unknown {
  const result = z.safeParse(schema, value);
  if (result.success) return result.data;
  let explained = false;
  const parts = salvageParts(schema, value, path, (...mistake) => {
    explained = true;
    report(...mistake);
  });
  if (explained) return isTransformed(schema) ? BROKEN : parts;
  for (const issue of result.error.issues) {
    report([...path, ...(issue.path as FieldPath)], ...explain(issue, schema, value, path));
  }
  return BROKEN;
}

function salvageParts(schema: Schema, value: unknown, path: FieldPath, report: Report): unknown {
  const form = formOf(schema);
  if (form.kind === "union") {
    const option = value === "" || value === null ? undefined : optionForValue(form.options, value);
    return option ? salvage(option, value, path, report) : BROKEN;
  }
  if (form.kind === "array" && Array.isArray(value)) {
    const parts = value.map((item, index): Part => [index, salvage(form.item, item, [...path, index], report)]);
    return withParts([], parts);
  }
  if (!isRecord(value) || (form.kind !== "object" && form.kind !== "record")) return BROKEN;
  const keys = new Set([...(form.kind === "object" ? Object.keys(form.fields) : []), ...Object.keys(value)]);
  const parts = [...keys].flatMap((key): Part[] => {
    const name = form.kind === "record" ? salvage(form.key, key, [...path, key], report) : key;
    const field = fieldOf(form, key);
    const part = field && salvage(field, value[key], [...path, key], report);
    return typeof name === "string" && part !== undefined ? [[name, part]] : [];
  });
  return withParts({}, parts);
}

function withParts(container: object, parts: readonly Part[]): object {
  const get = (): never => {
    throw BROKEN;
  };
  for (const [key, value] of parts) {
    Object.defineProperty(container, key, { enumerable: true, ...(value === BROKEN ? { get } : { value }) });
  }
  return container;
}

function wanted(schema: Schema): string {
  if (isText(schema)) return "text, {env: NAME}, {file: PATH} or {exec: [PROGRAM, ARGUMENT]}";
  const form = formOf(schema);
  return form.kind === "union" ? [...new Set(form.options.map(wanted))].join(", or ") : WANTED[form.kind];
}

/**
 * Words one of zod's issues as a message and a remedy. It quotes a value only where there are a few choices for it,
 * since any other value may be a misplaced secret.
 */
function explain(issue: z.core.$ZodIssue, schema: Schema, value: unknown, path: FieldPath): [string, string] {
  const name = path.findLast((key) => typeof key === "string") ?? "the plan";
  if (issue.code === "custom" && typeof value === "string" && withoutLogin(value) !== value) {
    const remedy = "A registry's login goes in `username` and `password`. In a URL, percent-encode it.";
    return [`"${withoutLogin(value)}" is not valid here`, remedy];
  }
  if (issue.code === "custom") return [issue.message, String(issue.params?.remedy ?? "See docs/reference/plan.md.")];
  if (issue.code === "invalid_value") {
    const choices = issue.values.map(String);
    if (typeof value === "string") return [`"${value}" is not a choice for ${name}`, suggest(value, choices)];
    return [`${name} is ${value === undefined ? "missing" : "not text"}`, `Give one of: ${choices.join(", ")}.`];
  }
  if (value === undefined) return [`${name} is missing`, `Add it, as ${wanted(schema)}.`];
  if (value === "") return [`${name} is empty`, "Give a value, or take the field out."];
  if (issue.code === "too_small") {
    if (issue.origin === "array") return [`${name} has too few entries`, `Give at least ${issue.minimum}.`];
    return [`${name} is too small`, `Give at least ${issue.minimum}.`];
  }
  if (issue.code === "too_big") return [`${name} is too large`, `Give at most ${issue.maximum}.`];
  if (issue.code !== "invalid_type" && issue.code !== "invalid_union")
    return [issue.message, "See docs/reference/plan.md."];
  const hint = typeof value === "object" && formOf(schema).kind === "string" ? ", between single quotes" : "";
  return [`${name} is not ${wanted(schema)}`, `Write it as ${wanted(schema)}${hint}.`];
}
