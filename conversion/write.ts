import { Document, isMap, isScalar, isSeq, visit, type YAMLMap } from "yaml";
import type * as z from "zod";
import { planDocument } from "../plan/schema/document.ts";
import type { Converted, Note } from "./draft.ts";

const LABELS = { note: "note", differs: "not imported", missing: "to add" } as const;

/** The plan as YAML: sections in the schema's order, each with its description, under a list of what to add. */
export function writePlan({ document, notes }: Converted, origin = "KubeKey's files"): string {
  const yaml = new Document(document, { aliasDuplicateObjects: false, compat: "yaml-1.1" });
  const missing = notes.filter(({ kind }) => kind === "missing").map((note) => `To add: ${formatNote(note)}`);
  yaml.commentBefore = commentOf(`Imported from ${origin}. docs/reference/plan.md lists every field.`, ...missing);
  describe(yaml.get("metadata"), planDocument.shape.metadata.shape);
  describe(yaml.get("spec"), planDocument.shape.spec.shape);
  visit(yaml, {
    Seq(_, list): void {
      const isShort = (item: unknown): boolean => isScalar(item) && /^[^\n]{0,30}$/.test(String(item.value));
      list.flow = list.items.length <= 4 && list.items.every(isShort);
    },
  });
  const nodes = yaml.getIn(["spec", "nodes"]);
  for (const node of isSeq(nodes) ? nodes.items : []) if (isMap(node)) node.flow = !node.has("ssh");
  return yaml.toString({ lineWidth: 0, flowCollectionPadding: false });
}

/** The notes as lines for a person. Those that change nothing are only counted, unless `verbose` is set. */
export function formatNotes(notes: readonly Note[], verbose: boolean, command = "kkctl validate"): string[] {
  const quiet = notes.filter(({ kind, warning }) => kind === "note" && !warning);
  const folds = !verbose && quiet.length > 1;
  const lines = notes
    .filter((note) => !(folds && quiet.includes(note)))
    .map((note) => `${note.warning ? "warning" : LABELS[note.kind]}: ${formatNote(note)}`);
  const rest = `note: ${quiet.length} more notes change nothing; \`${command} --verbose\` lists them`;
  return folds ? [...lines, rest] : lines;
}

function formatNote({ source: { file, line, field }, text }: Note): string {
  return `${file}:${line}: ${field ? `${field} ` : ""}${text}`;
}

function describe(section: unknown, fields: Readonly<Record<string, z.ZodType>>): void {
  if (!isMap(section)) return;
  const order = Object.keys(fields);
  const keyOf = ({ key }: YAMLMap["items"][number]): string => String(key);
  section.items.sort((a, b) => order.indexOf(keyOf(a)) - order.indexOf(keyOf(b)));
  for (const [index, pair] of section.items.entries()) {
    const description = fields[keyOf(pair)]?.description;
    if (!isScalar(pair.key)) continue;
    pair.key.spaceBefore = index > 0;
    if (description) pair.key.commentBefore = commentOf(description);
  }
}

function commentOf(...lines: string[]): string {
  return lines.map((line) => ` ${line.replace(/\p{Cc}/gu, " ")}`).join("\n");
}
