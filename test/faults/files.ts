import { closeSync, fstatSync, openSync, readSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const LINE_BYTES = 32;
/** One travels in the task, and one as a blob. */
const SIZES = { "/etc/fault-small": 1024 * LINE_BYTES, "/etc/fault-large": 65_536 * LINE_BYTES };

/** The plan's `files`: each is one line with the tag, repeated. */
export function filesFor(tag: string, folder: string) {
  return Object.entries(SIZES).map(([path, size]) => {
    const source = join(folder, `${size}`);
    writeFileSync(source, Buffer.alloc(size, `${tag.padEnd(LINE_BYTES - 1)}\n`));
    return { path, source };
  });
}

/** The tag of each of a host's files, or `TORN`. It reads the host's disk, so it works while the host is off. */
export function tagsOn(lab, host): string[] {
  return Object.entries(SIZES).map(([path, size]) => {
    const file = openSync(join(lab.dir, "hosts", host.name, "upper", path), "r");
    const lineAt = (position) => {
      const line = Buffer.alloc(LINE_BYTES);
      readSync(file, line, 0, LINE_BYTES, position);
      return line.toString().trim();
    };
    const lines = new Set([0, size / 2, size - LINE_BYTES].map(lineAt));
    const whole = fstatSync(file).size === size && lines.size === 1;
    closeSync(file);
    return whole ? [...lines][0] : "TORN";
  });
}
