import type { Stats } from "node:fs";
import { statOf } from "./paths.ts";

const MOST_REMEMBERED = 4096;
// File times are coarse: a file this young could change again and keep its times.
const SETTLED_MS = 50;

type Find = (location: string, size: number) => Promise<string | undefined>;

/** Changes when the file does. */
export function stampOf(found: Stats | undefined): string {
  return found ? [found.dev, found.ino, found.size, found.mtimeMs, found.ctimeMs].join() : "";
}

/** Remembers something costly about each file until the file changes. */
export class FileMemo {
  readonly #known = new Map<string, { readonly stamp: string; readonly value: string }>();

  /** Undefined unless it is a regular file. */
  async get(location: string, find: Find): Promise<string | undefined> {
    const found = statOf(location);
    if (!found?.isFile()) return undefined;
    const stamp = stampOf(found);
    const known = this.#known.get(location);
    if (known?.stamp === stamp) return known.value;

    const settled = Math.abs(Date.now() - found.ctimeMs) > SETTLED_MS;
    const value = await find(location, found.size);
    if (this.#known.size >= MOST_REMEMBERED) this.#known.clear();
    if (settled && value !== undefined) this.#known.set(location, { stamp, value });
    return value;
  }
}
