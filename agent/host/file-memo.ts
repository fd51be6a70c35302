import type { Stats } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Entry } from "./paths.ts";

const MOST_REMEMBERED = 16_384;
// File times are coarse: a file this young could change again and keep its times.
const SETTLED_MS = 50;
/** Reading a larger file a second time would cost more than waiting until it is that old. */
const WORTH_WAITING_BYTES = 32 * 1024 * 1024;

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

/**
 * The files that have only what their folder gives a new one, such as its default ACL. Any change to the file or the
 * folder takes one out, even a change of attributes alone.
 */
export class PlainFiles {
  readonly #stamps = new Map<string, string>();

  async add(file: Entry): Promise<void> {
    if (this.#stamps.size >= MOST_REMEMBERED) this.#stamps.clear();
    if (!file.inOpenFolder) this.#stamps.set(file.path, await stampWithFolder(file));
  }

  async has(file: Entry): Promise<boolean> {
    const stamp = this.#stamps.get(file.path);
    return stamp !== undefined && stamp === (await stampWithFolder(file));
  }
}

async function stampWithFolder({ found, slot, calls }: Entry): Promise<string> {
  return `${stampOf(found)} ${stampOf(await calls.run(() => stat(dirname(slot))))}`;
}
