import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { copyFile, readdir, rm, stat, truncate } from "node:fs/promises";
import { join } from "node:path";
import { createPrivateFile, readTextIfPresent, writePrivateFile } from "../private-file.ts";
import type { Credentials } from "../tls/credentials.ts";
import { isAlive, markOf, type ProcessMark } from "./process-mark.ts";

const LARGEST_LOG_BYTES = 10 * 1024 * 1024;

/** What a serving coordinator publishes for kkctl. */
export interface Serving extends ProcessMark {
  readonly version: string;
  readonly port: number;
  readonly admin: Credentials;
}

/** The files by which kkctl and its embedded coordinator find each other. A record of a dead process means nothing. */
export class EmbeddedFolder {
  readonly path: string;
  readonly keys: string;
  readonly log: string;
  readonly #serving: string;
  readonly #locks: string;
  readonly #clients: string;

  constructor(home: string) {
    this.path = join(home, "embedded");
    this.keys = join(this.path, "keys.json");
    this.log = join(this.path, "coordinator.log");
    this.#serving = join(this.path, "serving.json");
    this.#locks = join(this.path, "locks");
    this.#clients = join(this.path, "clients");
  }

  serving(): Promise<Serving | undefined> {
    return readLiving<Serving>(this.#serving);
  }

  publish(serving: Serving): Promise<void> {
    return writePrivateFile(this.#serving, JSON.stringify(serving));
  }

  withdraw(): Promise<void> {
    return rm(this.#serving, { force: true });
  }

  /** The process that has the store, whether it is starting, serving or stopping. */
  async owner(): Promise<ProcessMark | undefined> {
    return readLiving(join(this.#locks, String(await this.#newestLock())));
  }

  /**
   * Takes the store until this process ends. Locks are numbered and the newest counts, so taking over from a dead
   * owner is one exclusive create, with no delete to race on.
   */
  async lock(): Promise<boolean> {
    const newest = await this.#newestLock();
    if (await readLiving(join(this.#locks, String(newest)))) return false;
    const mark = JSON.stringify(await markOf(process.pid));
    if (!(await createPrivateFile(join(this.#locks, String(newest + 1)), mark))) return false;
    if ((await this.#newestLock()) !== newest + 1) return false; // we were slow, and reused a number that was swept
    const older = (await this.#lockNumbers()).filter((number) => number <= newest);
    await Promise.all(older.map((number) => rm(join(this.#locks, String(number)), { force: true })));
    return true;
  }

  /** Keeps the coordinator from going idle between this process's calls. Gives the function that lets go. */
  async hold(): Promise<() => Promise<void>> {
    const path = join(this.#clients, `${randomUUID()}.json`);
    await writePrivateFile(path, JSON.stringify(await markOf(process.pid)));
    return () => rm(path, { force: true });
  }

  async holders(): Promise<number> {
    let living = 0;
    for (const name of (await list(this.#clients)).filter((found) => found.endsWith(".json"))) {
      if (await readLiving(join(this.#clients, name))) living += 1;
      else await rm(join(this.#clients, name), { force: true });
    }
    return living;
  }

  /** Keeps one earlier log. It is copied, as the coordinator holds the file open. */
  async trimLog(): Promise<void> {
    if (((await stat(this.log).catch(() => undefined))?.size ?? 0) <= LARGEST_LOG_BYTES) return;
    await copyFile(this.log, `${this.log}.1`).catch(() => {}); // on a full disk, the room matters more
    await truncate(this.log).catch(() => {});
  }

  async #lockNumbers(): Promise<number[]> {
    return (await list(this.#locks)).map(Number).filter(Number.isInteger);
  }

  async #newestLock(): Promise<number> {
    return Math.max(0, ...(await this.#lockNumbers()));
  }
}

/** Reads a process's record, unless that is missing or damaged, or the process has ended. */
export async function readLiving<Mark extends ProcessMark>(path: string): Promise<Mark | undefined> {
  const text = await readTextIfPresent(path);
  try {
    const mark = JSON.parse(text ?? "") as Mark;
    return (await isAlive(mark)) ? mark : undefined;
  } catch {
    return undefined;
  }
}

export function embeddedLog(home: string): string {
  return new EmbeddedFolder(home).log;
}

export function hasEmbedded(home: string): boolean {
  return existsSync(new EmbeddedFolder(home).keys);
}

function list(folder: string): Promise<string[]> {
  return readdir(folder).catch(() => []);
}
