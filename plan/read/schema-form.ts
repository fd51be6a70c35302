import type * as z from "zod";
import { localPath, text } from "../schema/fields.ts";

export type Schema = z.core.$ZodType;

/** What a schema takes as input, with its wrappers and transforms peeled off. */
export type Form =
  | { readonly kind: "object"; readonly fields: Readonly<Record<string, Schema>>; readonly rest?: Schema }
  | { readonly kind: "record"; readonly key: Schema; readonly value: Schema }
  | { readonly kind: "array"; readonly item: Schema }
  | { readonly kind: "union"; readonly options: readonly Schema[] }
  | { readonly kind: "string" | "number" | "boolean" | "any" };

export function formOf(schema: Schema): Form {
  const definition = definitionOf(inputOf(schema));
  switch (definition.type) {
    case "object": {
      const { shape, catchall } = definition;
      const open = catchall !== undefined && definitionOf(catchall).type !== "never";
      return { kind: "object", fields: shape, rest: open ? catchall : undefined };
    }
    case "record":
      return { kind: "record", key: definition.keyType, value: definition.valueType };
    case "array":
      return { kind: "array", item: definition.element };
    case "union":
      return { kind: "union", options: definition.options };
    case "literal":
      return { kind: typeof definition.values[0] as "string" | "number" | "boolean" };
    case "enum":
      return { kind: "string" };
    case "string":
    case "number":
    case "boolean":
      return { kind: definition.type };
    default:
      return { kind: "any" };
  }
}

/** Whether the field may name a file or a variable in place of its value. */
export function isText(schema: Schema): boolean {
  return definitionOf(inputOf(schema)) === text.def;
}

export function isLocalPath(schema: Schema): boolean {
  return definitionOf(inputOf(schema)) === localPath.def;
}

/** Whether any string at all is a valid value. */
export function isFreeString(schema: Schema): boolean {
  return definitionOf(schema).type === "string";
}

/** Whether the schema's output is no longer shaped like its input. */
export function isTransformed(schema: Schema): boolean {
  const definition = definitionOf(schema);
  return "innerType" in definition ? isTransformed(definition.innerType) : definition.type === "pipe";
}

export function fieldOf(form: Form, key: string): Schema | undefined {
  if (form.kind === "record") return form.value;
  if (form.kind !== "object") return undefined;
  return Object.hasOwn(form.fields, key) ? form.fields[key] : form.rest;
}

/** The option of a union that was meant, going by the kind of the value and by its keys. */
export function optionFor(options: readonly Schema[], kind: Form["kind"], keys: readonly string[]): Schema | undefined {
  let best: Schema | undefined;
  let most = -1;
  for (const option of options) {
    const form = formOf(option);
    const inner = form.kind === "union" ? optionFor(form.options, kind, keys) : undefined;
    const fits = inner || form.kind === kind || form.kind === "any" || (form.kind === "record" && kind === "object");
    const known = keys.filter((key) => fieldOf(formOf(inner ?? option), key)).length;
    if (fits && known > most) [best, most] = [inner ?? option, known];
  }
  return best;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function optionForValue(options: readonly Schema[], value: unknown): Schema | undefined {
  if (isRecord(value)) return optionFor(options, "object", Object.keys(value));
  return optionFor(options, Array.isArray(value) ? "array" : (typeof value as Form["kind"]), []);
}

function definitionOf(schema: Schema): z.core.$ZodTypes["_zod"]["def"] {
  return (schema as z.core.$ZodTypes)._zod.def;
}

function inputOf(schema: Schema): Schema {
  const definition = definitionOf(schema);
  if ("innerType" in definition) return inputOf(definition.innerType);
  return definition.type === "pipe" ? inputOf(definition.in) : schema;
}
