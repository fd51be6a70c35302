import type { Source } from "../../shared/gen/kkctl/v1/common_pb.ts";

/** A YAML value with its line, after aliases and merge keys are resolved and before anything is given a type. */
export type Tree = (Scalar | List | Mapping) & {
  /** Where it was written, in a tree that is merged from several files. */
  readonly origin?: Source;
};

export interface Scalar {
  readonly kind: "scalar";
  readonly line: number;
  /** The value as it was typed: `1.30` for an unquoted 1.30. */
  readonly text: string;
  /** The value as YAML reads it: 1.3 for an unquoted 1.30. */
  readonly value: string | number | boolean | null;
  /** Whether it was written with no quotes and no tag. */
  readonly plain?: boolean;
}

export interface List {
  readonly kind: "list";
  readonly line: number;
  readonly items: readonly Tree[];
}

export interface Mapping {
  readonly kind: "mapping";
  readonly line: number;
  readonly entries: ReadonlyMap<string, Entry>;
}

export interface Entry {
  /** The line of the key. */
  readonly line: number;
  readonly value: Tree;
}

export function isNull(tree: Tree): boolean {
  return tree.kind === "scalar" && tree.value === null;
}

/** The tree of a JSON value, all on one line. */
export function treeOf(value: unknown, line = 0): Tree {
  if (Array.isArray(value)) return { kind: "list", line, items: value.map((item) => treeOf(item, line)) };
  if (typeof value === "string" || typeof value === "number" || typeof value === "boolean") {
    return { kind: "scalar", line, text: String(value), value };
  }
  if (typeof value !== "object" || value === null) return { kind: "scalar", line, text: "", value: null };
  const entries = Object.entries(value)
    .filter(([, child]) => child !== undefined)
    .map(([key, child]): [string, Entry] => [key, { line, value: treeOf(child, line) }]);
  return { kind: "mapping", line, entries: new Map(entries) };
}
