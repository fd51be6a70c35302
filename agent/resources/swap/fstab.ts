const MARK = "#kkctl-swap-off# ";

function isSwapLine(line: string): boolean {
  const [source = "", , type] = line.trim().split(/\s+/);
  return type === "swap" && !source.startsWith("#");
}

export function swapSources(fstab: string): string[] {
  return fstab
    .split("\n")
    .filter(isSwapLine)
    .map((line) => line.trim().split(/\s+/)[0] ?? "");
}

export function markedLines(fstab: string): string[] {
  return fstab.split("\n").filter((line) => line.startsWith(MARK));
}

export function withoutSwap(fstab: string): string {
  return fstab
    .split("\n")
    .map((line) => (isSwapLine(line) ? `${MARK}${line}` : line))
    .join("\n");
}

/** Goes back to a time when just these lines were commented out. */
export function withMarks(fstab: string, marked: readonly string[]): string {
  return fstab
    .split("\n")
    .map((line) => (line.startsWith(MARK) ? line.slice(MARK.length) : line))
    .map((line) => (marked.includes(`${MARK}${line}`) ? `${MARK}${line}` : line))
    .join("\n");
}
