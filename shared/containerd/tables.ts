export type Table = Record<string, unknown>;
export type KeyPath = readonly string[];

/** A value at a key path. An undefined value means that the key must be absent. */
export interface Setting {
  readonly path: KeyPath;
  readonly value: unknown;
}

export function isTable(value: unknown): value is Table {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Date);
}

export function valueAt(table: unknown, path: KeyPath): unknown {
  return path.reduce((inner, key) => (isTable(inner) && Object.hasOwn(inner, key) ? inner[key] : undefined), table);
}

export function tableAt(table: unknown, path: KeyPath): Table {
  const value = valueAt(table, path);
  return isTable(value) ? value : {};
}

export function stringAt(table: unknown, path: KeyPath): string {
  const value = valueAt(table, path);
  return typeof value === "string" ? value : "";
}

/** A list of strings, where one string counts as a list of one. */
export function stringsAt(table: unknown, path: KeyPath): string[] {
  return [valueAt(table, path)].flat().filter((item) => typeof item === "string");
}

/** A copy with one key set or removed. A table that the removal leaves empty goes too. */
export function withSetting(table: Table, { path: [key, ...rest], value }: Setting): Table {
  if (key === undefined || (value === undefined && valueAt(table, [key, ...rest]) === undefined)) return table;
  const inner = rest.length === 0 ? value : withSetting(tableAt(table, [key]), { path: rest, value });
  const gone = value === undefined && (!isTable(inner) || Object.keys(inner).length === 0);
  return gone ? Object.fromEntries(Object.entries(table).filter(([name]) => name !== key)) : { ...table, [key]: inner };
}

export function leavesOf(table: Table, above: KeyPath = []): Setting[] {
  return Object.entries(table).flatMap(([key, value]) =>
    isTable(value) ? leavesOf(value, [...above, key]) : [{ path: [...above, key], value }],
  );
}

/** Equality of values that came from TOML, whatever the order of their keys. */
export function sameValue(a: unknown, b: unknown): boolean {
  if (Array.isArray(a) && Array.isArray(b)) {
    return a.length === b.length && a.every((item, index) => sameValue(item, b[index]));
  }
  if (isTable(a) && isTable(b)) return Object.keys({ ...a, ...b }).every((key) => sameValue(a[key], b[key]));
  return a instanceof Date && b instanceof Date ? a.getTime() === b.getTime() : Object.is(a, b);
}

/** Merges two tables key by key. Any value that is not a table, a list too, replaces the one below it. */
export function merged(base: Readonly<Table>, over: Readonly<Table>): Readonly<Table> {
  const overriding = Object.entries(over).map(([key, value]): [string, unknown] => {
    const below = base[key];
    return [key, isTable(below) && isTable(value) ? merged(below, value) : value];
  });
  return { ...base, ...Object.fromEntries(overriding) };
}
