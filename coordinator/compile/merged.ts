import { isTable, type Table } from "../../shared/containerd/tables.ts";

/** Maps merge key by key. Any other value, a list too, replaces the one below it. */
export function merged(base: Readonly<Table>, over: Readonly<Table>): Readonly<Table> {
  const overriding = Object.entries(over).map(([key, value]): [string, unknown] => {
    const below = base[key];
    return [key, isTable(below) && isTable(value) ? merged(below, value) : value];
  });
  return { ...base, ...Object.fromEntries(overriding) };
}
