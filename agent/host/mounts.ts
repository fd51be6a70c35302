/** From the text of /proc/self/mountinfo, in the order of mounting. */
export function parseMountPoints(table: string): string[] {
  return table.split("\n").map((line) => decodeKernelPath(line.split(" ")[4] ?? ""));
}

/** In the kernel's tables, white space in a path is written in octal. */
export function decodeKernelPath(field: string): string {
  return field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));
}
