import { closeSync, constants, fstatSync, lstatSync, openSync, readlinkSync, type Stats, statSync } from "node:fs";
import { isAbsolute } from "node:path";
import { KkError, systemCode } from "../../shared/errors.ts";

const MOST_LINKS = 40;
/** Linux's flag for a descriptor that only names a file. Node.js has no constant for it. */
const O_PATH = 0o10000000;
/** `ln -sfn` makes a link and then renames it, and file times are coarse. */
const MAKING_MS = 20;

/** A path leads through a link that kkctl does not follow. Other conflicts, such as a disk's error, may pass. */
export class RefusedLink extends KkError {}

function checkPath(path: string): void {
  if (isAbsolute(path) && !path.includes("\0")) return;
  throw new KkError({
    code: "plan-invalid",
    message: `${JSON.stringify(path)} is not an absolute path`,
    remedy: "Write a path that starts with a slash.",
  });
}

/** Undefined where the path, or a folder on the way to it, is missing. */
export async function unlessMissing<T>(work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (caught) {
    if (isMissing(caught)) return undefined;
    throw caught;
  }
}

/**
 * Undefined where the path, or a folder on the way to it, is missing. Look-ups are synchronous: most are of paths that
 * are absent, and a trip through the thread pool with an error at its end costs many times the system call.
 */
export function statOf(location: string, look: typeof statSync = statSync): Stats | undefined {
  try {
    return look(location, { throwIfNoEntry: false });
  } catch (caught) {
    if (isMissing(caught)) return undefined;
    throw caught;
  }
}

function isMissing(caught: unknown): boolean {
  return systemCode(caught) === "ENOENT" || systemCode(caught) === "ENOTDIR";
}

/** A path that leads to what a descriptor holds, wherever that is moved. It stands in for `openat`. */
export function heldBy(descriptor: number): string {
  return `/proc/${process.pid}/fd/${descriptor}`;
}

/** An agent that is not root stands in for root. */
export function isRoots({ uid }: Stats): boolean {
  return uid === 0 || uid === process.getuid?.();
}

/** One component of a path. */
export interface Entry {
  /** From the root, with no link in it. */
  readonly path: string;
  /** Its name in its folder, to make, replace or remove it by. Nobody can make the folder another one. */
  readonly slot: string;
  /** The very thing that `found` describes, to read it by. */
  readonly location: string;
  readonly found?: Stats;
}

/**
 * A path resolved as the kernel would if `root` were `/`, except that no link is followed which an unprivileged user
 * could have made. Whatever such a user could swap is held open until `close`, so what was checked is what is used.
 */
export class ResolvedPath {
  readonly #top: Entry;
  readonly #entries: Entry[] = [];
  readonly #descriptors: number[] = [];

  constructor(root: string, path: string, followLast: boolean) {
    checkPath(path);
    this.#top = { path: "/", slot: `${root}/`, location: `${root}/`, found: statSync(`${root}/`) };
    try {
      this.#walk(path, followLast);
    } catch (caught) {
      this.close();
      throw caught;
    }
  }

  /** It need not exist. */
  get last(): Entry {
    return this.#entries.at(-1) ?? this.#top;
  }

  get lastFound(): Entry {
    return this.#entries.findLast(({ found }) => found) ?? this.#top;
  }

  get firstMissing(): Entry | undefined {
    return this.#entries.find(({ found }) => !found);
  }

  close(): void {
    for (const descriptor of this.#descriptors.splice(0)) closeSync(descriptor);
  }

  #walk(path: string, followLast: boolean): void {
    const ahead = partsOf(path);
    let links = 0;
    for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
      if (name === "..") {
        this.#entries.pop();
        continue;
      }
      const folder = this.last;
      const entry = this.#enter(folder, name);
      const follow = followLast || ahead.length > 0;
      if (!follow || !entry.found?.isSymbolicLink()) {
        if (follow) refuseHardLink(entry, folder);
        this.#entries.push(entry);
        continue;
      }
      const target = trustedTarget(entry, folder);
      if (++links > MOST_LINKS) {
        const message = `${path} leads into a loop of symbolic links`;
        throw new RefusedLink({ code: "path-conflict", message, remedy: "Remove the loop on the node." });
      }
      if (isAbsolute(target)) this.#entries.length = 0;
      ahead.unshift(...partsOf(target));
    }
  }

  #enter(folder: Entry, name: string): Entry {
    const slot = below(folder.location, name);
    const missing = { path: below(folder.path, name), slot, location: slot };
    if (!folder.found?.isDirectory()) return missing;
    if (!isOpenToOthers(folder)) return { ...missing, found: statOf(slot, lstatSync) };
    try {
      const descriptor = openSync(slot, O_PATH | constants.O_NOFOLLOW);
      this.#descriptors.push(descriptor);
      return { ...missing, location: heldBy(descriptor), found: fstatSync(descriptor) };
    } catch (caught) {
      if (isMissing(caught)) return missing;
      throw caught;
    }
  }
}

/** An ACL that lets someone write shows in the group's bits. */
function isOpenToOthers({ found, location }: Entry): boolean {
  return location !== "/" && found !== undefined && (!isRoots(found) || (found.mode & 0o022) !== 0);
}

function trustedTarget({ path, slot, location, found }: Entry, folder: Entry): string {
  if (!found || !isRoots(found)) throw untrusted(path, `a symbolic link of user ${found?.uid}`);
  if (!isOpenToOthers(folder)) return readlinkSync(slot);
  // Others cannot make a link of root's, but they can move one. That changes its ctime, so this look comes last.
  try {
    const target = readlinkSync(slot);
    const { ctimeMs, mtimeMs, birthtimeMs } = statSync(location);
    if (ctimeMs - Math.min(birthtimeMs, mtimeMs) < MAKING_MS) return target;
  } catch {
    // It has just been moved away.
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
