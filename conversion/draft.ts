import * as z from "zod";
import { type FieldPath, formatField } from "../plan/mistakes.ts";
import { fieldOf, formOf, isRecord, type Schema } from "../plan/read/schema-form.ts";
import { planDocument } from "../plan/schema/document.ts";
import type { Source } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { Field } from "./field.ts";

/** The `spec` of a plan that has been applied, as it was written. */
export type AppliedSpec = Readonly<Record<string, unknown>>;

/** What KubeKey took from the machine that it ran on. */
export interface Surroundings {
  /** The variable KKZONE. */
  readonly zone?: string;
  /** What a coordinator has under the names that `namesOf` gives, for the commands that ask one. */
  readonly applied?: ReadonlyMap<string, AppliedSpec>;
  readonly listFolder: ListFolder;
}

/** What became of a field that is not carried over as it stands. */
export interface Note {
  /** `differs`: what is built would not be what the file asks for. `missing`: the plan needs more than the file has. */
  readonly kind: "note" | "differs" | "missing";
  /** Marks a `note` that tells of something which the operator may not expect. The others change nothing. */
  readonly warning?: boolean;
  readonly source: Source;
  readonly text: string;
}

type Weight = Note["kind"] | "warning";

/** A plan that is not validated yet. */
export interface Converted {
  readonly document: unknown;
  /** Where each of its fields came from. */
  readonly origins: Readonly<Record<string, Source>>;
  readonly notes: readonly Note[];
}

/** A registry that KubeKey filled, or its own public one. */
export interface FilledRegistry {
  readonly from: Field;
  readonly isPublic: boolean;
  /** For each network plugin, the version of the chart whose images it has. */
  readonly charts: Readonly<Partial<Record<string, string>>>;
  /** The same for plain manifests. */
  readonly manifests?: Readonly<Partial<Record<string, string>>>;
  /** Plugins of which it lacks images, even at that version. */
  readonly incomplete?: readonly string[];
}

/** A field's path under `spec`. Keys that may hold dots need the array form. */
type Place = string | FieldPath;

/** A plan in the making, with the place that each of its values came from. */
export class Draft {
  /** The plan that these files were last applied as, if that is known. */
  applied: AppliedSpec | undefined;
  /** What an overlay gives a field under `spec`. The file's other settings must suit it. */
  fromOverlay: (place: string) => unknown = () => undefined;
  isDeletedByOverlay: (place: string) => boolean = () => false;
  filled: FilledRegistry | undefined;
  /** The field that chose the network plugin. */
  plugin: Field | undefined;
  readonly spec: Record<string, unknown> = {};
  readonly origins: Record<string, Source> = {};
  readonly notes: Note[] = [];
  /** Entries of image lists, which wait until the cluster's own images are known. */
  readonly listedImages: Field[] = [];

  get(place: Place): unknown {
    return pathOf(place).reduce<unknown>(childOf, this.spec);
  }

  /** Whether these files have been applied, and without this field. */
  appliedLacks(place: string): boolean {
    return this.applied !== undefined && pathOf(place).reduce<unknown>(childOf, this.applied) === undefined;
  }

  /**
   * Sets a field to what KubeKey did unasked, and says whether it did. A fleet that runs without that field stays so, as
   * nobody has changed its file.
   */
  assume(place: string, value: unknown, from: Field): boolean {
    // An overlay that takes the field out is why the applied plan lacks it, and must find it here again.
    const isTaken = !this.appliedLacks(place) || this.isDeletedByOverlay(place);
    if (isTaken) this.set(place, value, from);
    else if (this.fromOverlay(place) === undefined) {
      this.remark("note", from, `would give a new fleet ${place}; the applied plan lacks that, and stays so`);
    }
    return isTaken;
  }

  /** Sets a field, and records where its value came from. It does nothing if there is no value. */
  set(place: Place, value: unknown, from: Field): void {
    if (value === undefined) return;
    const path = pathOf(place);
    let parent: object = this.spec;
    for (const [index, key] of path.entries()) {
      const last = index === path.length - 1;
      const next = last ? value : (childOf(parent, key) ?? (typeof path[index + 1] === "number" ? [] : {}));
      Object.defineProperty(parent, key, { value: next, enumerable: true, writable: true, configurable: true });
      parent = next as object;
    }
    this.origins[formatField(["spec", ...path])] = from.source;
  }

  copy(place: Place, from: Field): void {
    this.set(place, from.text(), from);
  }

  /** Sets one of a field's choices, or notes that kkctl does not have it. */
  choose(place: string, choice: string, from: Field): boolean {
    const schema = pathOf(place).reduce<Schema | undefined>(
      (parent, key) => parent && fieldOf(formOf(parent), String(key)),
      planDocument.shape.spec,
    );
    const known = schema !== undefined && z.safeParse(schema, choice).success;
    if (known) this.set(place, choice, from);
    else this.differs(from, `asks for ${choice}, which is no choice for ${place}; it is left out`);
    return known;
  }

  /** Appends to a list, unless the list has that text already. */
  add(place: Place, value: unknown, from: Field): void {
    const list = (this.get(place) ?? []) as unknown[];
    if (typeof value !== "string" || !list.includes(value)) this.set([...pathOf(place), list.length], value, from);
  }

  copyList(place: Place, from: Field): void {
    for (const item of from.items()) this.add(place, item.text(), item);
  }

  listImages(from: Field): void {
    for (const item of from.items()) this.listedImages.push(item);
  }

  /** Adds settings of another program to those that are there. */
  copySettings(place: Place, from: Field): void {
    for (const [key, value] of Object.entries(from.settings())) {
      const path = [...pathOf(place), key];
      this.set(path, overlaid(this.get(path), value), from);
    }
  }

  note(field: Field, text: string): void {
    this.#record("note", field, text);
  }

  /** Notes something that the operator may not expect, and that need not stop `apply`. */
  warn(field: Field, text: string): void {
    this.#record("warning", field, text);
  }

  /** Notes that the plan lacks what this field asks for, which stops `apply` until it is acknowledged. */
  differs(field: Field, text: string): void {
    this.#record("differs", field, text);
  }

  missing(field: Field, text: string): void {
    this.#record("missing", field, text);
  }

  /** Says something of a field, and leaves what is below it to be listed if nobody reads it. */
  remark(kind: Weight, { source }: Pick<Field, "source">, text: string): void {
    this.notes.push(kind === "warning" ? { kind: "note", warning: true, source, text } : { kind, source, text });
  }

  /** Takes a setting out again, with a note at each field that it came from. */
  withdraw(place: Place, kind: Weight, text: string): void {
    const path = pathOf(place);
    const parent = this.get(path.slice(0, -1));
    if (!isRecord(parent) || this.get(path) === undefined) return;
    delete parent[String(path.at(-1))];
    const name = formatField(["spec", ...path]);
    for (const [field, source] of Object.entries(this.origins)) {
      if (![".", "["].some((next) => `${field}.`.startsWith(name + next))) continue;
      delete this.origins[field];
      this.remark(kind, { source }, text);
    }
  }

  #record(kind: Weight, field: Field, text: string): void {
    field.settled = true;
    this.remark(kind, field, text);
  }
}

/** Mappings merge key by key. Any other value replaces the one below it. */
export function overlaid(below: unknown, over: unknown): unknown {
  if (!isRecord(below) || !isRecord(over)) return over;
  const merged = Object.entries(over).map(([key, value]) => [key, overlaid(childOf(below, key), value)]);
  return { ...below, ...Object.fromEntries(merged) };
}

function pathOf(place: Place): FieldPath {
  return typeof place === "string" ? place.split(".") : place;
}

function childOf(parent: unknown, key: string | number): unknown {
  return typeof parent === "object" && parent !== null && Object.hasOwn(parent, key)
    ? Reflect.get(parent, key)
    : undefined;
}

/** The names in a folder on the operator's machine, or undefined if it cannot be read. */
export type ListFolder = (path: string) => readonly string[] | undefined;

/** The minor version of the draft's Kubernetes, or NaN if the version is missing or wrong. */
export function minorOf(draft: Draft): number {
  return Number(/^v?\d+\.(\d+)/i.exec(String(draft.get("kubernetes.version")))?.[1]);
}

export function usesDocker(draft: Draft): boolean {
  return draft.get("runtime") === "docker";
}
