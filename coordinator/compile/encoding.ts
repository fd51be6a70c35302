import { stringify } from "yaml";

/** Go programs read YAML 1.1, in which a bare `yes` or `0644` is not a string. */
export function yamlDocuments(...documents: readonly object[]): string {
  const options = { version: "1.1", lineWidth: 0, aliasDuplicateObjects: false } as const;
  return documents.map((document) => stringify(document, options)).join("---\n");
}

/** A command line for a systemd unit, which would otherwise expand `%` and `$` and split at spaces. */
export function unitCommandLine(argv: readonly string[]): string {
  const quote = (word: string): string =>
    /^[\w@+=:,./-]+$/.test(word) ? word : JSON.stringify(word).replace(/[%$]/g, "$&$&");
  return argv.map(quote).join(" \\\n  ");
}

type Tree = Readonly<Record<string, unknown>>;

/** Maps merge key by key. Any other value, a list too, replaces the one below it. */
export function merged(base: Tree, over: Tree): Tree {
  const overriding = Object.entries(over).map(([key, value]): [string, unknown] => {
    const below = base[key];
    return [key, isTree(below) && isTree(value) ? merged(below, value) : value];
  });
  return { ...base, ...Object.fromEntries(overriding) };
}

function isTree(value: unknown): value is Tree {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
