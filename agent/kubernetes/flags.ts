export type Flags = Record<string, string>;

/** Takes `--name=value`, `--name value` and a bare `--name`. The last of a name wins. */
export function parseFlags(argv: readonly string[]): Flags {
  return Object.fromEntries(
    argv.flatMap((word, index) => {
      const [, name, value] = /^--?([a-z][^=]*)(?:=(.*))?$/s.exec(word) ?? [];
      const next = argv[index + 1];
      return name ? [[name, value ?? (next && !next.startsWith("-") ? next : "true")]] : [];
    }),
  );
}
