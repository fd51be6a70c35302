import type { Report } from "../mistakes.ts";
import { unlessBroken } from "../read/salvage.ts";
import type { Spec } from "../schema/document.ts";

/**
 * A rule that spans fields. Paths given to `report` are under `spec`. It runs even when the plan has other
 * mistakes, and ends where it reads a field that has one, so keep it small and loop with `each`.
 */
export type Check = (spec: Spec, report: Report) => void;

/** Visits every item, passing over those whose visit reads a field with a mistake. */
export function each<Item>(items: readonly Item[], visit: (item: Item, index: number) => void): void {
  for (let index = 0; index < items.length; index++) unlessBroken(() => visit(items[index] as Item, index));
}

/** Visits every entry of a mapping, in the way that `each` visits a list. */
export function eachEntry<Value>(
  entries: Readonly<Record<string, Value>>,
  visit: (value: Value, key: string) => void,
): void {
  for (const key of Object.keys(entries)) unlessBroken(() => visit(entries[key] as Value, key));
}

/** Calls `onRepeat` for each item whose key an earlier item has. An undefined key is never a repeat. */
export function eachRepeat<Item>(
  items: readonly Item[],
  keyOf: (item: Item) => string | undefined,
  onRepeat: (item: Item, index: number, firstIndex: number) => void,
): void {
  const seen = new Map<string, number>();
  each(items, (item, index) => {
    const key = keyOf(item);
    if (key === undefined) return;
    const first = seen.get(key);
    if (first === undefined) seen.set(key, index);
    else onRepeat(item, index, first);
  });
}
