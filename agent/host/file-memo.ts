import type { Stats } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Entry } from "./paths.ts";

const MOST_REMEMBERED = 16_384;
// File times are coarse: a file this young could change again and keep its times.
const SETTLED_MS = 50;
/** Reading a larger file a second time would cost more than waiting until it is that old. */
const WORTH_WAITING_BYTES = 32 * 1024 * 1024;

type FoundFile = Pick<Entry, "path" | "found">;

/** Gives a value that changes when the file does. */
export function stampOf(found: Stats | undefined): string {
  return found ? [found.dev, found.ino, found.size, found.mtimeMs, found.ctimeMs].join() : "";
}

/** Remembers something costly about each file until the file changes. */
export class FileMemo {
  readonly #known = new Map<string, { readonly stamp: string; readonly value: string }>();

  /** Gives what `find` says of a regular file, and undefined for anything else. */
  async get(entry: Entry, find: (entry: Entry) => Promise<string | undefined>): Promise<string | undefined> {
    const { path, found } = entry;
    if (!found?.isFile()) return undefined;
    const stamp = stampOf(found);
    const known = this.#known.get(path);
    if (known?.stamp === stamp) return known.value;

    const isSettled = (): boolean => Math.abs(Date.now() - found.ctimeMs) >= SETTLED_MS;
    if (found.size > WORTH_WAITING_BYTES && !isSettled()) await sleep(SETTLED_MS);
    const settled = isSettled();
    const value = await find(entry);
    if (this.#known.size >= MOST_REMEMBERED) this.#known.clear();
    if (settled && value !== undefined) this.#known.set(path, { stamp, value });
    return value;
  }
}

/** Files as they were when they were added. Any change takes one out, even one of its attributes alone. */
export class FileSet {
  readonly #stamps = new Map<string, string>();

  add({ path, found }: FoundFile): void {
    if (this.#stamps.size >= MOST_REMEMBERED) this.#stamps.clear();
    if (found) this.#stamps.set(path, stampOf(found));
  }

  has({ path, found }: FoundFile): boolean {
    return this.#stamps.get(path) === stampOf(found);
  }
}
