/** The arguments of each kkctl command that a remedy quotes, with these words put in for placeholders such as PLAN. */
export function commandsIn(remedy: string, placeholders: Record<string, string> = {}): string[][] {
  return [...remedy.matchAll(/`kkctl ([^`]+)`|run: kkctl (.+)$/g)].map(([, quoted, trailing]) =>
    (quoted ?? trailing ?? "").split(" ").map((word) => placeholders[word] ?? word),
  );
}

/** The shell commands that a remedy quotes. */
export function shellIn(remedy: string): string[] {
  return [...remedy.matchAll(/`([^`]+)`/g)].map(([, command = ""]) => command);
}
