import { isIP } from "node:net";
import { type Document, isMap, isScalar, type Node, parseAllDocuments, type Scalar, visit, type YAMLMap } from "yaml";
import { InvalidValue } from "../values/invalid-value.ts";

/** Puts `text` in place of the characters from `start` up to `end`. */
export interface Edit {
  readonly start: number;
  readonly end: number;
  readonly text: string;
}

// A shorter value would match too much ordinary text.
const SHORTEST_SECRET = 6;
/** A quoted text that ends its line, but for a comment. */
const QUOTED = /^('(?:[^']|'')*'|"(?:[^"\\]|\\.)*")(?=[ \t]*(#|\r?\n|$))/s;

/**
 * The YAML documents that have content. Go reads YAML a little differently, so they are only read, and never written
 * back.
 */
export function documentsIn(text: string): Document.Parsed[] {
  const documents = parsedAsByGo(text);
  const error = documents.find(({ errors }) => errors.length > 0)?.errors[0];
  if (error) {
    // The parser's own message quotes the line, which may hold a secret.
    const line = text.slice(0, error.pos[0]).split("\n").length;
    throw new InvalidValue(`line ${line} is not YAML (${error.code})`, "Mend its syntax.");
  }
  return documents.filter(({ contents }) => contents !== null && !(isScalar(contents) && contents.value === null));
}

/** Go lets a quoted text go on at any indentation. Each such text is read as one line, and no other node moves. */
function parsedAsByGo(text: string): Document.Parsed[] {
  const documents = parseAllDocuments(text, { uniqueKeys: false, merge: true });
  const broken = documents.find(({ errors }) => errors.length > 0);
  const edits = broken ? foldingOfCutText(text, broken) : [];
  return edits.length > 0 ? parsedAsByGo(edited(text, edits)) : documents;
}

/** The edit that puts on one line the first quoted text which the parser ended before its closing quote. */
function foldingOfCutText(text: string, document: Document.Parsed): Edit[] {
  const edits: Edit[] = [];
  visit(document, {
    Scalar(_, { type, range }): void {
      if (!type?.startsWith("QUOTE") || !range) return;
      const [start, end] = range;
      const whole = QUOTED.exec(text.slice(start))?.[0] ?? "";
      if (start + whole.length <= end || !whole.includes("\n") || /^---\s/m.test(whole)) return;
      edits.push({ start, end: start + whole.length, text: whole.replace(/\s*\n\s*/g, " ").padStart(whole.length) });
    },
  });
  return edits.slice(0, 1);
}

export function edited(text: string, edits: readonly Edit[]): string {
  let result = "";
  let done = 0;
  for (const { start, end, text: replacement } of edits.toSorted((a, b) => a.start - b.start)) {
    result += text.slice(done, start) + replacement;
    done = end;
  }
  return result + text.slice(done);
}

/** Adds a one-line `key: value` before a mapping's first. */
function insertion(text: string, map: YAMLMap, entry: string): Edit {
  const start = map.range?.[0] ?? 0;
  if (map.flow) return { start: start + 1, end: start + 1, text: map.items.length > 0 ? `${entry}, ` : entry };
  const indent = " ".repeat(start - text.lastIndexOf("\n", start - 1) - 1);
  return { start, end: start, text: `${entry}\n${indent}` };
}

export function mapAt(document: Document, ...path: string[]): YAMLMap | undefined {
  const node = document.getIn(path, true);
  return isMap(node) ? node : undefined;
}

/** Adds an annotation to the metadata at `path`, unless that has one with the key. */
export function annotating(text: string, document: Document, path: string[], key: string, value: string): Edit[] {
  const entry = `"${key}": ${value}`;
  const [metadata, annotations] = [mapAt(document, ...path), mapAt(document, ...path, "annotations")];
  if (annotations) return annotations.has(key) ? [] : [insertion(text, annotations, entry)];
  if (!metadata) return [];
  const written = metadata.items.find((pair) => isScalar(pair.key) && pair.key.value === "annotations");
  if (!written) return [insertion(text, metadata, `annotations: {${entry}}`)];
  if (!isScalar(written.value)) {
    const message = `the annotations of ${document.get("kind")} ${document.getIn(["metadata", "name"])} are a YAML alias`;
    throw new InvalidValue(message, `Write them out, so that kkctl can add ${key}.`);
  }
  const [start = 0, end = 0] = [(written.key as Node).range?.[0], written.value.range?.[1]];
  return [{ start, end, text: `annotations: {${entry}} ` }];
}

/** Values that a program might quote in an error, any of which may be a secret. A bare IP address is none. */
export function valuesIn(texts: readonly string[]): string[] {
  const found = new Set<string>();
  for (const document of texts.flatMap(documentsIn)) {
    visit(document, {
      Scalar(role, { source = "" }: Scalar): void {
        if (role !== "key" && source.length >= SHORTEST_SECRET && !isIP(source)) found.add(source);
      },
    });
  }
  return [...found];
}
