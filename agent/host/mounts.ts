export interface Mount {
  readonly path: string;
  /** `MAJOR:MINOR`, which all mounts of one file system share. */
  readonly device: string;
  readonly type: string;
}

/** From the text of /proc/self/mountinfo, in the order of mounting. */
export function parseMounts(table: string): Mount[] {
  return table.split("\n").map((line) => {
    const fields = line.split(" ");
    const [, , device = "", , path = ""] = fields;
    return { path: decodeKernelPath(path), device, type: fields[fields.indexOf("-") + 1] ?? "" };
  });
}

export function parseMountPoints(table: string): string[] {
  return parseMounts(table).map(({ path }) => path);
}

/** In the kernel's tables, white space in a path is written in octal. */
export function decodeKernelPath(field: string): string {
  return field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));
}
