import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { groupBy } from "../../shared/collections.ts";
import type { Problem, Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { childField, mistake, nearest, sourceAt } from "../mistakes.ts";
import { planDocument } from "../schema/document.ts";
import { selector } from "../schema/nodes.ts";
import { fieldOf, formOf, isText, optionFor, type Schema } from "./schema-form.ts";
import { shape } from "./shape.ts";
import { type Entry, isNull, type Mapping, type Tree } from "./tree.ts";

/** The key that says how a mapping or a list is merged, as in Kubernetes' own patches. */
const PATCH = "$patch";

/** The lists of named things, with the field that names an entry. */
const NAMED_BY: Partial<Record<string, string>> = {
  "spec.nodes": "name",
  "spec.pools": "name",
  "spec.addons": "name",
  "spec.files": "path",
  "spec.packages": "name",
  "spec.services": "name",
  "spec.scripts": "name",
  "spec.checks": "name",
  "spec.hooks.before": "name",
  "spec.hooks.after": "name",
};

/** A null in a chart's values is Helm's, which takes the chart's own default away with it. */
const CHART_VALUES = /^spec\.(addons\[\]|kubernetes\.network)\.values[.[]/;

/** A place in the schema. `field` is its path with no indexes, and `schema` is absent within passed-through settings. */
interface Place {
  readonly field: string;
  readonly schema?: Schema;
}

/** The tree of a file, in which every value knows where it was written. */
export function locatedIn(tree: Tree, file: string): Tree {
  return located(tree, (field, line) => sourceAt(file, line, field));
}

/** Gives every value of a tree its origin. One that `originOf` does not know has its parent's. */
export function located(root: Tree, originOf: (field: string, line: number) => Source | undefined): Tree {
  const visit = (tree: Tree, field: string, line: number, parent?: Source): Tree => {
    const origin = originOf(field, line) ?? parent;
    if (tree.kind === "scalar") return { ...tree, origin };
    if (tree.kind === "list") {
      return {
        ...tree,
        origin,
        items: tree.items.map((item, at) => visit(item, childField(field, at), item.line, origin)),
      };
    }
    const entries = [...tree.entries].map(([key, entry]): [string, Entry] => [
      key,
      { ...entry, value: visit(entry.value, childField(field, key), entry.line, origin) },
    ]);
    return { ...tree, origin, entries: new Map(entries) };
  };
  return visit(root, "", root.line);
}

/**
 * Merges overlays over a plan, by the rules of docs/guides/environments.md. The trees must be located, and so is the
 * result, which has yet to be validated. Over a base that `isImported`, the first release's rules hold: only the nodes
 * merge by name unasked, and a null deletes nothing.
 */
export function withOverlays(
  base: Tree,
  overlays: readonly Tree[],
  mistakes: Problem[],
  { isImported = false } = {},
): Tree {
  const merger = new Merger(mistakes, isImported);
  const root = { field: "", schema: planDocument };
  const merged = overlays.reduce((below, over) => merger.merge(below, over, root) ?? below, base);
  return { ...merged, origin: base.origin };
}

class Merger {
  readonly #mistakes: Problem[];
  readonly #isImported: boolean;

  constructor(mistakes: Problem[], isImported: boolean) {
    this.#mistakes = mistakes;
    this.#isImported = isImported;
  }

  /** The value that results, or undefined if the overlay deletes it. */
  merge(below: Tree | undefined, over: Tree, place: Place): Tree | undefined {
    const { field, schema } = place;
    const patch = this.#patchOf(over, ["delete", "replace"]);
    if (patch === "delete") {
      if (!below) this.#report(over, "the files before this one have no such field to delete", "Check its spelling.");
      return undefined;
    }
    if (over.kind === "scalar" && isNull(over) && !CHART_VALUES.test(field)) {
      if (over.text !== "" && !this.#isImported) return undefined;
      if (below) return below;
    }
    if (over.kind === "list") return this.#mergeList(below, over, over.items, place);
    if (over.kind === "scalar")
      return NAMED_BY[field] && !isNull(over) ? this.#mergeList(below, over, [over], place) : over;
    const isWhole = patch === "replace" || (schema && isText(schema)) || field.endsWith("[].select");
    return this.#mergeMapping(below?.kind === "mapping" && !isWhole ? below : undefined, over, place);
  }

  #mergeMapping(below: Mapping | undefined, over: Mapping, place: Place): Tree {
    const entries = new Map(below?.entries);
    for (const key of below ? displaced(below, over, place) : []) entries.delete(key);
    for (const [key, { line, value }] of over.entries) {
      const child = { field: childField(place.field, key), schema: schemaOf(place.schema, key) };
      const holdsAnchors = key.startsWith("x-") && place.schema && formOf(place.schema).kind === "object";
      if (key === PATCH || holdsAnchors) continue;
      // What the overlay displaces may still be deleted by name.
      const earlier = (deletes(value) || (isNull(value) && textOf(value) !== "") ? below?.entries : entries)?.get(
        key,
      )?.value;
      // A secret with no value is a mistake, which must not pass for the secret below it.
      const isBlankSecret = child.schema && isText(child.schema) && textOf(value) === "";
      const merged = isBlankSecret ? value : this.merge(earlier, value, child);
      if (merged) entries.set(key, { line, value: merged });
      else entries.delete(key);
    }
    return { ...over, entries };
  }

  #mergeList(below: Tree | undefined, over: Tree, written: readonly Tree[], { field, schema }: Place): Tree {
    const isPatch = (item: Tree): boolean =>
      item.kind === "mapping" && item.entries.size === 1 && item.entries.has(PATCH);
    const [patch] = written.filter(isPatch).map((item) => this.#patchOf(item, ["merge", "replace"]));
    const given = written.filter((item) => !isPatch(item));
    const nameField = NAMED_BY[field];
    const byName = nameField !== undefined && (!this.#isImported || field === "spec.nodes" || given.some(deletes));
    const merges = patch ? patch === "merge" : given.length > 0 && byName;
    const earlier = merges && below ? (below.kind === "list" ? below.items : [below]) : [];
    const form = schema && formOf(schema);
    const place = { field: `${field}[]`, schema: form?.kind === "array" ? form.item : undefined };
    const items = nameField ? this.#mergeNamed(earlier, given, nameField, place) : [...earlier, ...given];
    return { kind: "list", line: over.line, origin: over.origin, items };
  }

  #mergeNamed(earlier: readonly Tree[], given: readonly Tree[], nameField: string, place: Place): Tree[] {
    const nameOf = (item: Tree): string => {
      const written = textOf(item.kind === "mapping" ? item.entries.get(nameField)?.value : item) ?? "";
      const schema = schemaOf(place.schema, nameField);
      // A unit or a path has several spellings.
      return String((schema && z.safeParse(schema, written).data) ?? written);
    };
    const unmatched = new Map(groupBy(earlier, nameOf).map((group): [string, Tree[]] => [nameOf(group[0]), group]));
    const results = new Map<Tree, Tree | undefined>();
    const added: Tree[] = [];
    for (const item of given) {
      const name = nameOf(item);
      const namesakes = (name !== "" && unmatched.get(name)) || [];
      const match = matchOf(item, namesakes, place);
      if (match) {
        // A second entry of this name in the overlay is then a duplicate, and is refused as one.
        unmatched.set(
          name,
          namesakes.filter((one) => one !== match),
        );
        // A bare name sets no field, and so leaves the entry as it is.
        results.set(match, item.kind === "scalar" ? match : this.merge(match, item, place));
      } else if (namesakes.length > 1 && !selectorOf(item)) {
        const message = `the files before this one have ${namesakes.length} entries for ${name}`;
        this.#report(item, message, "Repeat the `select` of the one that you mean.");
      } else if (deletes(item)) {
        const guess = namesakes.length === 0 ? nearest(name, unmatched.keys()) : undefined;
        const remedy = guess
          ? `Did you mean "${guess}"?`
          : `Give its ${nameField}, and any \`select\`, as they have it.`;
        this.#report(item, `the files before this one have no entry "${name}" to delete`, remedy);
      } else {
        added.push(this.merge(undefined, item, place) ?? item);
      }
    }
    return [...earlier.flatMap((item) => (results.has(item) ? (results.get(item) ?? []) : item)), ...added];
  }

  #patchOf(tree: Tree, choices: readonly string[]): string | undefined {
    const patch = tree.kind === "mapping" ? tree.entries.get(PATCH)?.value : undefined;
    if (!patch || choices.includes(textOf(patch) ?? "")) return textOf(patch);
    this.#report(
      patch,
      `${PATCH} is not ${choices.join(" or ")}, as it must be here`,
      "See docs/guides/environments.md.",
    );
    return undefined;
  }

  #report({ origin = sourceAt("", 0) }: Tree, message: string, remedy: string): void {
    this.#mistakes.push(mistake(origin, message, remedy));
  }
}

/** The earlier fields that have no meaning beside what the overlay gives. */
function displaced(below: Mapping, over: Mapping, { field }: Place): string[] {
  const given = ({ entries }: Mapping, key: string): string | undefined => {
    const value = entries.get(key)?.value;
    return value && !isNull(value) ? textOf(value) : undefined;
  };
  if (field === "spec.files[]") {
    return (given(over, "content") ?? given(over, "source")) === undefined ? [] : ["content", "source"];
  }
  const [was, is] = [given(below, "plugin"), given(over, "plugin")];
  return field === "spec.kubernetes.network" && was && is && was !== is ? ["installFrom", "version", "values"] : [];
}

/** The earlier entry that an overlay's entry stands for. Entries may share a name if their selectors differ. */
function matchOf(item: Tree, namesakes: readonly Tree[], { field }: Place): Tree | undefined {
  const select = field === "spec.pools[]" ? undefined : selectorOf(item);
  if (!select && namesakes.length === 1) return namesakes[0];
  return namesakes.find((one) => isDeepStrictEqual(selectorOf(one), select));
}

function selectorOf(item: Tree): unknown {
  const select = item.kind === "mapping" ? item.entries.get("select")?.value : undefined;
  if (select?.kind !== "mapping" || select.entries.has(PATCH)) return undefined;
  return shape(select, selector, [], { lines: {}, report: () => undefined });
}

function deletes(tree: Tree): boolean {
  return tree.kind === "mapping" && textOf(tree.entries.get(PATCH)?.value) === "delete";
}

function schemaOf(parent: Schema | undefined, key: string): Schema | undefined {
  const form = parent && formOf(parent);
  if (form?.kind !== "union") return form && fieldOf(form, key);
  return schemaOf(optionFor(form.options, "object", [key]), key);
}

function textOf(tree: Tree | undefined): string | undefined {
  return tree?.kind === "scalar" ? tree.text : undefined;
}
