import { unescape as percentDecode } from "node:querystring";
import type { FieldPath } from "./mistakes.ts";
import type { ValidPlan } from "./plan.ts";
import { fieldOf, formOf, isLocalPath, isRecord, isText, optionForValue, type Schema } from "./read/schema-form.ts";
import { planDocument } from "./schema/document.ts";
import type { Text } from "./schema/fields.ts";

/** A field of a plan, with the mapping that holds it. */
interface Field<Value> {
  /** The field's path under `spec`. */
  readonly path: FieldPath;
  readonly key: string;
  readonly parent: Record<string, unknown>;
  readonly value: Value;
}

/** A field that holds a value or says where to read it. */
export type TextField = Field<Text>;

const PUBLIC_FIELDS = new Set(["ca", "clientCert", "cert", "publicKey", "username"]);

/** Every `Text` field of a plan's `spec`, whether as written or parsed. The schema says which they are. */
export function textFieldsOf(spec: unknown): TextField[] {
  return fieldsOf(spec, isText);
}

/** Every field of a plan's `spec` that holds a path on the operator's machine. */
export function localPathsOf(spec: unknown): Field<string>[] {
  return fieldsOf(spec, isLocalPath);
}

function fieldsOf<Value>(spec: unknown, isWanted: (schema: Schema) => boolean): Field<Value>[] {
  const found: Field<Value>[] = [];
  const visit = (schema: Schema, value: unknown, path: FieldPath): void => {
    if (typeof value !== "object") return;
    const form = formOf(schema);
    if (form.kind === "union") {
      const option = optionForValue(form.options, value);
      if (option) visit(option, value, path);
    } else if (form.kind === "array" && Array.isArray(value)) {
      for (const [index, item] of value.entries()) visit(form.item, item, [...path, index]);
    } else if (isRecord(value)) {
      for (const [key, child] of Object.entries(value)) {
        const field = child === undefined ? undefined : fieldOf(form, key);
        if (field && isWanted(field)) found.push({ path: [...path, key], key, parent: value, value: child as Value });
        else if (field) visit(field, child, [...path, key]);
      }
    }
  };
  visit(planDocument.shape.spec, spec, []);
  return found;
}

/** Every string that must be kept out of logs, longest first so that none hides part of another. */
export function secretsOf({ spec }: ValidPlan): string[] {
  const secrets = new Set<string>();
  for (const { key, value, parent, path } of textFieldsOf(spec)) {
    if (typeof value !== "string" || (PUBLIC_FIELDS.has(key) && path.at(-2) !== "secretValues")) continue;
    secrets.add(value);
    if (key === "password" && typeof parent.username === "string") {
      secrets.add(Buffer.from(`${parent.username}:${value}`).toString("base64"));
    }
  }
  for (const url of [
    spec.proxy?.http,
    spec.proxy?.https,
    spec.downloads.baseURL,
    ...spec.packageISOs.map((iso) => iso.url),
  ]) {
    if (url) secrets.add(url.password).add(percentDecode(url.password));
  }
  for (const { sensitive, content } of spec.files) if (sensitive && content) secrets.add(content.trim());
  secrets.delete("");
  return [...secrets].sort((a, b) => b.length - a.length);
}
