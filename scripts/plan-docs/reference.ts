import type { JsonSchema } from "./json-schema.ts";

interface Row {
  readonly path: string;
  readonly schema: JsonSchema;
  readonly required: boolean;
}

/** Shapes that recur, with the keys that tell them. Each is explained once, above the tables. */
const NAMED_SHAPES: Partial<Record<string, string>> = {
  "nodes,roles,labels,os": "selector",
  env: "secret",
  file: "secret",
  "exec,dir,timeout": "secret",
};

/** One table for each section of a plan that has fields of its own, and one for the rest. */
export function fieldTables(schema: JsonSchema): string {
  const rows = rowsBelow(schema, "").filter(({ path }) => path !== "spec" && path !== "metadata");
  const sectionOf = ({ path }: Row): string => /^spec\.(\w+)/.exec(path)?.[1] ?? "";
  const large = new Set(rows.filter((row) => row.path !== `spec.${sectionOf(row)}`).map(sectionOf));
  large.delete("");
  const shortened = (row: Row): Row => ({ ...row, path: row.path.replace(/^spec\./, "") });
  const tables = [...large].map((name) => table(name, rows.filter((row) => sectionOf(row) === name).map(shortened)));
  return [
    table(
      "Top level",
      rows.filter((row) => !large.has(sectionOf(row))),
    ),
    ...tables,
  ].join("\n");
}

function table(title: string, rows: readonly Row[]): string {
  const tells = ({ schema, required }: Row): boolean => !schema.properties || required || !!schema.description;
  const lines = rows.filter(tells).map(({ path, schema, required }) => {
    const fallback = schema.default === undefined || /^(\{\}|\[\])$/.test(JSON.stringify(schema.default));
    const preset = fallback ? "" : `\`${String(schema.default) || '""'}\``;
    const cells = [`\`${path}\``, typeOf(schema), required ? "required" : preset, schema.description ?? ""];
    return `| ${cells.map((cell) => cell.replaceAll("|", "\\|").replaceAll("<", "\\<")).join(" | ")} |\n`;
  });
  return `### ${title}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n${lines.join("")}`;
}

function rowsBelow(schema: JsonSchema, path: string): Row[] {
  if (nameOf(schema)) return [];
  if (schema.anyOf) return schema.anyOf.flatMap((option) => rowsBelow(option, path));
  if (isSchema(schema.items)) return rowsBelow(schema.items, `${path}[]`);
  if (isSchema(schema.additionalProperties)) return rowsBelow(schema.additionalProperties, `${path}.KEY`);
  return Object.entries(schema.properties ?? {}).flatMap(([key, child]) => {
    if (!isSchema(child)) return [];
    const row = {
      path: path ? `${path}.${key}` : key,
      schema: child,
      required: schema.required?.includes(key) ?? false,
    };
    return [row, ...(row.path === "spec.nodes[].ssh" ? [] : rowsBelow(child, row.path))];
  });
}

function typeOf(schema: JsonSchema): string {
  const choices = schema.enum ?? (schema.const === undefined ? undefined : [schema.const]);
  const options = schema.anyOf?.map(typeOf) ?? [];
  if (choices) return choices.map((choice) => `\`${choice}\``).join(", ");
  if (options.includes("secret")) return "secret";
  if (options.length > 0) return [...new Set(options)].join(" or ");
  if (isSchema(schema.items)) return `list of ${typeOf(schema.items)}`;
  if (isSchema(schema.additionalProperties)) {
    return schema.additionalProperties.$ref ? "passed through" : `map of ${typeOf(schema.additionalProperties)}`;
  }
  return nameOf(schema) ?? { string: "text", object: "mapping" }[String(schema.type)] ?? String(schema.type);
}

function nameOf({ properties = {} }: JsonSchema): string | undefined {
  return NAMED_SHAPES[Object.keys(properties).join()];
}

function isSchema(value: unknown): value is JsonSchema {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
