/** Parses YAML documents. The package is loaded on first use, so that an agent with no cluster does not carry it. */
export async function parseYaml<Shape>(text: string): Promise<Shape[]> {
  const { parseAllDocuments } = await import("yaml");
  return parseAllDocuments(text, { version: "1.1" }).map((document) => document.toJS() as Shape);
}

/** Writes documents as YAML 1.1, which Kubernetes' tools read. */
export async function formatYaml(...documents: readonly unknown[]): Promise<string> {
  const { stringify } = await import("yaml");
  return documents.map((document) => stringify(document, { version: "1.1", lineWidth: 0 })).join("---\n");
}

/** A program's flags, by their names without dashes. */
export type Flags = Record<string, string>;

/** Parses `--name=value`, `--name value` and a bare `--name`. The last of a name wins. */
export function parseFlags(argv: readonly string[]): Flags {
  return Object.fromEntries(
    argv.flatMap((word, index) => {
      const [, name, value] = /^--?([a-z][^=]*)(?:=(.*))?$/s.exec(word) ?? [];
      const next = argv[index + 1];
      return name ? [[name, value ?? (next && !next.startsWith("-") ? next : "true")]] : [];
    }),
  );
}
