import {
  isTable,
  type KeyPath,
  type Setting,
  sameValue,
  type Table,
  valueAt,
  withSetting,
} from "../containerd/tables.ts";
import { KkError, messageOf } from "../errors.ts";

/** A setting that is wanted in a JSON file that has other owners. */
export interface WantedSetting extends Setting {
  /** The value is a list whose items stand beside the file's own, but for those that this picks out. */
  readonly displaces?: (item: unknown) => boolean;
}

/** What kkctl did to one key, and so what it takes back. */
export type Claim =
  | { readonly path: KeyPath; readonly value?: unknown; readonly before?: unknown }
  | { readonly path: KeyPath; readonly added: readonly unknown[]; readonly removed: readonly unknown[] };

/** Parses one of Docker's files. Docker takes an empty one, and from release 23 a byte order mark. */
export function parseSettings(text: string | undefined, path: string): Table {
  const refuse = (why: string): KkError =>
    new KkError({
      code: "host-unsupported",
      message: `${path} is not a JSON object: ${why}`,
      remedy: "Mend it on the node, as Docker cannot read it either. JSON has no comments and no trailing commas.",
    });
  let value: unknown;
  try {
    value = JSON.parse(text?.trim() || "{}");
  } catch (caught) {
    // The parser's own message may quote a password.
    const at = /position (\d+)/.exec(messageOf(caught))?.[1];
    throw refuse(at ? `see line ${text?.trim().slice(0, Number(at)).split("\n").length}` : "it does not parse");
  }
  if (isTable(value)) return value;
  throw refuse("it holds another kind of value");
}

export function formatSettings(settings: Table): string {
  return `${JSON.stringify(settings, undefined, 2)}\n`;
}

/** Takes back the earlier claims and makes the wanted settings. What the file said already is not claimed. */
export function settle(
  current: Table,
  wanted: readonly WantedSetting[],
  earlier: readonly Claim[],
): { readonly settings: Table; readonly claims: Claim[] } {
  let settings = earlier.reduce(withoutClaim, current);
  const claims: Claim[] = [];
  for (const { path, value, displaces } of wanted) {
    const before = valueAt(settings, path);
    if (!displaces) {
      if (!sameValue(before, value)) claims.push({ path, value, before });
      settings = withSetting(settings, { path, value });
      continue;
    }
    const [own, items] = [listOf(before), listOf(value)];
    const added = items.filter((item) => !own.includes(item));
    const removed = own.filter((item) => displaces(item) && !items.includes(item));
    if (added.length + removed.length === 0) continue;
    claims.push({ path, added, removed });
    const all = [...own.filter((item) => !removed.includes(item)), ...added];
    const present = listOf(valueAt(current, path));
    const isReordering = all.length === present.length && all.every((item) => present.includes(item));
    settings = withSetting(settings, { path, value: isReordering ? present : all });
  }
  // The keys keep their places in the file.
  const keys = Object.keys({ ...current, ...settings }).filter((key) => Object.hasOwn(settings, key));
  return { settings: Object.fromEntries(keys.map((key) => [key, settings[key]])), claims };
}

/** A key that someone has changed since is theirs. */
function withoutClaim(settings: Table, claim: Claim): Table {
  const { path } = claim;
  const present = valueAt(settings, path);
  if (!("added" in claim))
    return sameValue(present, claim.value) ? withSetting(settings, { path, value: claim.before }) : settings;
  const kept = [...new Set([...listOf(present).filter((item) => !claim.added.includes(item)), ...claim.removed])];
  return withSetting(settings, { path, value: kept.length > 0 ? kept : undefined });
}

function listOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}
