import type { Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type FieldPath, formatField, type Lines, type Report, suggest } from "../mistakes.ts";
import { holdsPem, PEM_START } from "../schema/fields.ts";
import { type Form, fieldOf, formOf, isFreeString, isText, optionFor, type Schema } from "./schema-form.ts";
import { type Entry, isNull, type List, type Mapping, type Scalar, type Tree } from "./tree.ts";

/** Where `shape` records each field's line, and reports mistakes. */
export interface Shaping {
  readonly lines: Lines;
  /** Takes the place of `lines` for the values that have an origin. */
  readonly origins?: Record<string, Source>;
  readonly report: Report;
  /** The files that the plan names are not read yet, so what should be PEM may be a path. */
  readonly unread?: boolean;
}

const ANY: Form = { kind: "any" };
const NULL_IS_AMBIGUOUS = ["YAML reads this as no value", "Quote it if it is text, or take it out."] as const;

/** A tree as JSON, each value in the type that the schema wants there. What fits no type is left for the schema. */
export function shape(tree: Tree, schema: Schema | undefined, path: FieldPath, shaping: Shaping): unknown {
  if (schema && isText(schema) && tree.kind === "mapping" && !namesOneInput(tree)) return null;
  const form = formFor(tree, schema);
  if (form.kind === "array" && tree.kind === "scalar") {
    return shapeList({ kind: "list", line: tree.line, items: [tree] }, form, path, shaping);
  }
  if (tree.kind === "list") return shapeList(tree, form, path, shaping);
  if (tree.kind === "mapping") return shapeMapping(tree, form, path, shaping);
  if (/\p{Surrogate}/u.test(tree.text)) shaping.report(path, "the text has half a character", "Mend the \\u escape.");
  if (shaping.unread && schema && isText(schema) && isPathOfPem(tree, path)) return { file: tree.text };
  if (path.at(-1) === "mode" && form.kind === "string") checkMode(tree, path, shaping.report);
  if (form.kind === "string") return tree.text;
  if (form.kind === "number") return numberOf(tree) ?? tree.text;
  if (form.kind === "boolean") return booleanOf(tree) ?? tree.text;
  return form.kind === "any" ? passedThrough(tree, path, shaping.report) : tree.value;
}

export function booleanOf({ text }: Scalar): boolean | undefined {
  if (/^(true|yes|on)$/i.test(text)) return true;
  return /^(false|no|off)$/i.test(text) ? false : undefined;
}

/**
 * Whether a mapping is `{env: …}`, `{file: …}` or `{exec: […]}`. Any other may be an unquoted secret in braces, whose
 * parts must not be quoted back as unknown keys.
 */
function namesOneInput({ entries }: Mapping): boolean {
  if (entries.get("exec")?.value.kind === "list") return true;
  return entries.size === 1 && (entries.has("env") || entries.has("file"));
}

function isPathOfPem({ text }: Scalar, path: FieldPath): boolean {
  return path.at(-2) !== "secretValues" && holdsPem(path) && text !== "" && !text.includes(PEM_START);
}

/**
 * Reports a mode that could be decimal: a program that converts YAML to JSON turns 0644 into 420, which is a mode too.
 */
function checkMode({ text, value }: Scalar, path: FieldPath, report: Report): void {
  if (typeof value !== "number" || !["256", "365", "416", "420", "432", "436", "504", "511"].includes(text)) return;
  report(path, `${text} could be octal or decimal`, `Write "0${text}" or "0${value.toString(8)}".`);
}

function numberOf({ text, value }: Scalar): number | undefined {
  if (typeof value === "number") return value;
  return /^-?\d+(\.\d+)?$/.test(text.trim()) ? Number(text) : undefined;
}

function formFor(tree: Tree, schema: Schema | undefined): Form {
  const form = schema ? formOf(schema) : ANY;
  if (form.kind !== "union") return form;
  const keys = tree.kind === "mapping" ? [...tree.entries.keys()] : [];
  for (const kind of readingsOf(tree)) {
    const option = optionFor(form.options, kind, keys);
    if (option) return formOf(option);
  }
  return form;
}

function readingsOf(tree: Tree): Form["kind"][] {
  if (tree.kind !== "scalar") return [tree.kind === "list" ? "array" : "object"];
  if (numberOf(tree) !== undefined) return ["number", "string"];
  return booleanOf(tree) === undefined ? ["string"] : ["boolean", "string"];
}

function passedThrough({ text, value, plain }: Scalar, path: FieldPath, report: Report): Scalar["value"] {
  if (plain && /^(yes|no|on|off)$/i.test(text)) {
    report(path, `${text} is a boolean to some programs and text to others`, "Write true or false, or quote it.");
  }
  if (typeof value !== "number") return value;
  if (/^[-+]?0\d+$/.test(text)) {
    report(path, `${text} could be octal, decimal or text`, "Write it in decimal with no leading zero, or quote it.");
  } else if (!(Math.abs(value) <= Number.MAX_SAFE_INTEGER)) {
    report(path, "this number cannot be passed on exactly", "Quote it.");
    return text;
  }
  return value;
}

function shapeList({ items }: List, form: Form, path: FieldPath, shaping: Shaping): unknown[] {
  const schema = form.kind === "array" ? form.item : undefined;
  const shaped: unknown[] = [];
  for (const item of items) {
    const itemPath = [...path, shaped.length];
    const blank = schema && item.kind === "scalar" && item.value === null;
    // Dropping the ~ of an argument vector would change the command.
    if (blank && !(isFreeString(schema) && item.text !== "")) continue;
    record(itemPath, item.line, item, shaping);
    if (blank) shaping.report(itemPath, ...NULL_IS_AMBIGUOUS);
    shaped.push(shape(item, schema, itemPath, shaping));
  }
  return shaped;
}

function shapeMapping({ entries }: Mapping, form: Form, path: FieldPath, shaping: Shaping): Record<string, unknown> {
  const shaped: Record<string, unknown> = {};
  let secretLine = -1;
  for (const [key, { line, value }] of entries) {
    const schema = fieldOf(form, key);
    const keyPath = [...path, key];
    if (form.kind === "object" && !schema && key.startsWith("x-")) continue; // a place for anchors
    if (form.kind === "object" && !schema && line === secretLine && isNull(value)) {
      shaping.report(path, "a comma splits an unquoted secret here", "Put the secret between single quotes.");
      continue;
    }
    record(keyPath, line, value, shaping);
    if (form.kind === "object" && !schema) {
      reportUnknown(key, Object.keys(form.fields), keyPath, shaping, { line, value });
    } else if (schema && value.kind === "scalar" && value.value === null && formOf(schema).kind !== "any") {
      const empty = emptyValue(value, schema, form, keyPath, shaping.report);
      if (empty !== undefined) shaped[key] = empty;
    } else {
      shaped[key] = shape(value, schema, keyPath, shaping);
    }
    if (schema && isText(schema)) secretLine = line;
  }
  return shaped;
}

function record(path: FieldPath, line: number, { origin }: Tree, { lines, origins }: Shaping): void {
  if (origin && origins) origins[formatField(path)] = origin;
  else lines[formatField(path)] = line;
}

function reportUnknown(key: string, known: string[], path: FieldPath, shaping: Shaping, { line, value }: Entry): void {
  // In {password:secret}, YAML takes the whole as a key.
  const [name = "", ...rest] = key.split(/[:=]/);
  const shown = [...path.slice(0, -1), name];
  const origin = value.origin && { ...value.origin, field: formatField(shown) };
  if (rest.length > 0) {
    record(shown, line, { ...value, origin }, shaping);
    shaping.report(shown, `"${name}" has no colon and space after it`, "Write KEY: VALUE.");
  } else {
    shaping.report(path, `"${key}" is not a known field`, suggest(key, known));
  }
}

/** What a key with no value stands for. A field counts as left out, while an entry of a mapping keeps its key. */
function emptyValue({ text }: Scalar, schema: Schema, parent: Form, path: FieldPath, report: Report): unknown {
  if (isText(schema)) {
    report(path, "the value is empty", "Give one, quoted if it starts with # or is null, or take the field out.");
    return undefined;
  }
  if (parent.kind !== "record") return undefined;
  const { kind } = formOf(schema);
  if (kind === "array") return [];
  if (kind === "object" || kind === "record") return {};
  if (text !== "") report(path, ...NULL_IS_AMBIGUOUS);
  return text;
}
