import { constants, type Stats } from "node:fs";
import { type FileHandle, lstat, readlink, stat } from "node:fs/promises";
import { isAbsolute, normalize } from "node:path";
import { memoised } from "../../shared/collections.ts";
import { KkError, systemCode } from "../../shared/errors.ts";
import { FileCalls, HungMount } from "./file-calls.ts";

const MOST_LINKS = 40;
/** Linux's flag for a descriptor that only names a file. Node.js has no constant for it. */
const O_PATH = 0o10000000;
/** `ln -sfn` makes a link and then renames it, and file times are coarse. */
const MAKING_MS = 20;

/** The error of a path with a link that kkctl does not follow. Other conflicts, such as a disk's error, may pass. */
export class RefusedLink extends KkError {}

function checkPath(path: string): void {
  if (isAbsolute(path) && !path.includes("\0")) return;
  throw new KkError({
    code: "plan-invalid",
    message: `${JSON.stringify(path)} is not an absolute path`,
    remedy: "Write a path that starts with a slash.",
  });
}

/** Gives the work's result, or undefined where its path, or a folder on the way to it, is missing. */
export async function unlessMissing<T>(work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (caught) {
    if (isMissing(caught)) return undefined;
    throw caught;
  }
}

function isMissing(caught: unknown): boolean {
  return systemCode(caught) === "ENOENT" || systemCode(caught) === "ENOTDIR";
}

/** Gives a path that leads to what a descriptor holds, wherever that is moved. It stands in for `openat`. */
export function heldBy(descriptor: number): string {
  return `/proc/${process.pid}/fd/${descriptor}`;
}

/** Whether root owns a file. An agent that is not root stands in for root. */
export function isRoots({ uid }: Stats): boolean {
  return uid === 0 || uid === process.getuid?.();
}

/** One component of a path. */
export interface Entry {
  /** Its path from the root, with no link in it. */
  readonly path: string;
  /** Its name in its folder, to make, replace or remove it by. Nobody can make the folder another one. */
  readonly slot: string;
  /** The very thing that `found` describes, to read it by. */
  readonly location: string;
  readonly found?: Stats;
  /** Whether an unprivileged user can make or move names in its folder. */
  readonly inOpenFolder: boolean;
  /** Every system call on it goes through this. */
  readonly calls: FileCalls;
}

/**
 * Which symbolic links a walk follows: `trusted` ones, those `on-the-way` to the last name but not that name itself,
 * or `any`, as the kernel does when it runs a program.
 */
export type Follow = "trusted" | "on-the-way" | "any";

/**
 * The folders that the walks of one brief piece of work have passed, where only root could change them. Nothing else is
 * kept beyond the call that asks for it, so work that waits for a file or a folder sees it come.
 */
export class PassedFolders {
  readonly #found = new Map<string, Promise<Stats | undefined>>();

  find(location: string, ask: () => Promise<Stats | undefined>): Promise<Stats | undefined> {
    return memoised(this.#found, location, async () => {
      let found: Stats | undefined;
      try {
        found = await ask();
        return found;
      } finally {
        if (!found?.isDirectory() || !isClosed(found)) this.#found.delete(location);
      }
    });
  }

  /** Call it when the agent, or a program of its, may have changed a folder. */
  forget(): void {
    this.#found.clear();
  }
}

/**
 * A path resolved as the kernel would if `root` were `/`, except that no link is followed which an unprivileged user
 * could have made. Whatever such a user could swap is held open until `close`, so what was checked is what is used.
 */
export class ResolvedPath {
  readonly #root: string;
  readonly #top: Entry;
  readonly #passed: PassedFolders;
  readonly #entries: Entry[] = [];
  readonly #held: { readonly calls: FileCalls; readonly file: FileHandle }[] = [];

  private constructor(root: string, top: Entry, passed: PassedFolders) {
    this.#root = root;
    this.#top = top;
    this.#passed = passed;
  }

  /** Walks a path. The caller closes the result. */
  static async open(root: string, path: string, follow: Follow, passed = new PassedFolders()): Promise<ResolvedPath> {
    checkPath(path);
    const [location, calls] = [`${root}/`, new FileCalls(root || "/")];
    const found = await passed.find(location, () => calls.run(() => stat(location)));
    const top = { path: "/", slot: location, location, found, inOpenFolder: false, calls };
    const resolved = new ResolvedPath(root, top, passed);
    try {
      await resolved.#walk(path, follow);
      return resolved;
    } catch (caught) {
      await resolved.close();
      throw caught;
    }
  }

  /** The path's last component, which need not exist. */
  get last(): Entry {
    return this.#entries.at(-1) ?? this.#top;
  }

  get lastFound(): Entry {
    return this.#entries.findLast(({ found }) => found) ?? this.#top;
  }

  get firstMissing(): Entry | undefined {
    return this.#entries.find(({ found }) => !found);
  }

  async close(): Promise<void> {
    if (this.#held.length > 0) await Promise.all(this.#held.splice(0).map(({ calls, file }) => calls.close(file)));
  }

  async #walk(path: string, follow: Follow): Promise<void> {
    const ahead = partsOf(path);
    let links = 0;
    for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
      if (name === "..") {
        this.#entries.pop();
        continue;
      }
      const folder = this.last;
      const entry = await this.#enter(folder, name, ahead.length > 0);
      const follows = follow !== "on-the-way" || ahead.length > 0;
      if (!follows || !entry.found?.isSymbolicLink()) {
        if (follows && follow !== "any") refuseHardLink(entry, folder);
        this.#entries.push(entry);
        continue;
      }
      const destination = await (follow === "any" ? readLinkAt(entry) : readTrustedLink(entry));
      if (++links > MOST_LINKS) {
        const message = `${path} leads into a loop of symbolic links`;
        throw new RefusedLink({ code: "path-conflict", message, remedy: "Remove the loop on the node." });
      }
      if (isAbsolute(destination)) this.#entries.length = 0;
      ahead.unshift(...partsOf(destination));
    }
  }

  async #enter(folder: Entry, name: string, isOnTheWay: boolean): Promise<Entry> {
    const [path, slot] = [below(folder.path, name), below(folder.location, name)];
    const calls = folder.calls.at(this.#root + path);
    const inOpenFolder = isOpenToOthers(folder);
    const entry = (found?: Stats, location = slot): Entry => ({ path, slot, location, found, inOpenFolder, calls });
    if (!folder.found?.isDirectory()) return entry();
    if (!inOpenFolder) {
      const ask = (): Promise<Stats | undefined> => unlessMissing(calls.run(() => lstat(slot)));
      // Below a folder that is held open, a location has a descriptor's number, which the next walk uses for another.
      return entry(await (isOnTheWay && this.#held.length === 0 ? this.#passed.find(slot, ask) : ask()));
    }
    const file = await unlessMissing(calls.open(slot, O_PATH | constants.O_NOFOLLOW));
    if (!file) return entry();
    this.#held.push({ calls, file });
    return entry(await unlessMissing(calls.run(() => file.stat())), heldBy(file.fd));
  }
}

/** Whether a path is in /proc or /sys. Links there are the kernel's, and only the kernel can follow them. */
export function isKernelPath(path: string): boolean {
  return /^\/(proc|sys)\//.test(normalize(path));
}

/** Gives the entry of such a path, with no walk. */
export async function kernelEntry(path: string, follow: Follow): Promise<Entry> {
  const found = await unlessMissing((follow === "on-the-way" ? lstat : stat)(path));
  return { path, slot: path, location: path, found, inOpenFolder: false, calls: new FileCalls(path) };
}

/** Reads a symbolic link, whoever made it. */
export function readLinkAt({ slot, calls }: Entry): Promise<string> {
  return calls.run(() => readlink(slot));
}

/** Whether a link has been renamed since it was made. */
export function wasMoved({ ctimeMs, mtimeMs, birthtimeMs }: Stats): boolean {
  return ctimeMs - Math.min(birthtimeMs, mtimeMs) >= MAKING_MS;
}

/** Whether an unprivileged user can write to a folder. An ACL that allows it shows in the group's bits. */
function isOpenToOthers({ found, location }: Entry): boolean {
  return location !== "/" && found !== undefined && !isClosed(found);
}

function isClosed(folder: Stats): boolean {
  return isRoots(folder) && (folder.mode & 0o022) === 0;
}

async function readTrustedLink(entry: Entry): Promise<string> {
  const { path, location, found, inOpenFolder, calls } = entry;
  if (!found || !isRoots(found)) throw untrusted(path, `a symbolic link of user ${found?.uid}`);
  if (!inOpenFolder) return readLinkAt(entry);
  // Others cannot make a link of root's, but they can move one. That changes its ctime, so this look comes last.
  try {
    const destination = await readLinkAt(entry);
    if (!wasMoved(await calls.run(() => stat(location)))) return destination;
  } catch (caught) {
    // Any other error means that the link has just been moved away.
    if (caught instanceof HungMount) throw caught;
  }
  throw untrusted(path, "a symbolic link that may have been moved there, in a folder that others can write");
}

function refuseHardLink({ path, found }: Entry, folder: Entry): void {
  if (!found?.isFile() || found.nlink < 2 || !isOpenToOthers(folder)) return;
  if (!isRoots(found) && found.uid === folder.found?.uid) return;
  throw untrusted(path, "a hard link to a file that may be elsewhere, in a folder that others can write");
}

function untrusted(path: string, what: string): KkError {
  return new RefusedLink({
    code: "path-conflict",
    message: `${path} is ${what}, and kkctl follows no link that an unprivileged user could have made`,
    remedy:
      "Remove the link on the node, or name the real path in the plan. A symbolic link that root makes anew is followed.",
  });
}

function below(folder: string, name: string): string {
  return folder.endsWith("/") ? folder + name : `${folder}/${name}`;
}

function partsOf(path: string): string[] {
  return path.split("/").filter((part) => part !== "" && part !== ".");
}
