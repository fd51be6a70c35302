import { parse, stringify, TomlError } from "smol-toml";
import { KkError } from "../errors.ts";
import { isTable, type KeyPath, leavesOf, type Table } from "./tables.ts";

export const SECRET_KEY = /^(auths?|authorization)$|password|secret|token/i;

/**
 * Parses TOML. Integers become bigints, so that `1.0` is written back as a float: containerd refuses one for the other.
 */
export function parseToml(text: string, path: string): Table {
  try {
    return parse(text, { integersAsBigInt: true });
  } catch (caught) {
    // The parser's own message quotes the lines around the mistake, and they may hold a password.
    const line = caught instanceof TomlError ? ` at line ${caught.line}` : "";
    const message = `${path} is not valid TOML${line}`;
    throw new KkError({ code: "host-unsupported", message, remedy: "Mend the file on the node, or move it away." });
  }
}

/**
 * Writes TOML. containerd 1.x cannot read a table header with an IPv6 address in it, so by default those tables are
 * written as dotted keys.
 */
export function formatToml(table: Table, { bracketsInHeaders = false } = {}): string {
  const dotted: string[] = [];
  const standIn = (path: KeyPath): string =>
    `kkctl-dotted-${dotted.push(path.map((key) => JSON.stringify(key)).join("."))}`;
  const flattened = (inner: Table): Table =>
    Object.fromEntries(
      Object.keys(inner).some((key) => /[[\]]/.test(key))
        ? leavesOf(inner).map(({ path, value }) => [standIn(path), value])
        : Object.entries(inner).map(([key, value]) => [key, isTable(value) ? flattened(value) : value]),
    );
  const text = stringify(bracketsInHeaders ? table : flattened(table), { numbersAsFloat: true });
  return `${text.replace(/^kkctl-dotted-(\d+)/gm, (_, count: string) => dotted[Number(count) - 1] ?? "").trimEnd()}\n`;
}

/** A copy with every credential blanked. */
export function withoutSecrets(table: Table, secret = false): Table {
  const blank = (value: unknown, hidden: boolean): unknown => {
    if (isTable(value)) return withoutSecrets(value, hidden);
    if (Array.isArray(value)) return value.map((item) => blank(item, hidden));
    return hidden && typeof value === "string" && value !== "" ? "(hidden)" : value;
  };
  return Object.fromEntries(
    Object.entries(table).map(([key, value]) => [key, blank(value, secret || SECRET_KEY.test(key))]),
  );
}
