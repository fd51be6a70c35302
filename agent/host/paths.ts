import { lstatSync, readlinkSync, type Stats, statSync } from "node:fs";
import { isAbsolute } from "node:path";
import { KkError, systemCode } from "../../shared/errors.ts";

const MOST_LINKS = 40;

export function checkPath(path: string): void {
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
    if (systemCode(caught) === "ENOENT" || systemCode(caught) === "ENOTDIR") return undefined;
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
    if (systemCode(caught) === "ENOTDIR") return undefined;
    throw caught;
  }
}

export function linkTarget(location: string): string | undefined {
  return statOf(location, lstatSync)?.isSymbolicLink() ? readlinkSync(location) : undefined;
}

/**
 * Follows links as the kernel would if `root` were `/`, so that neither `..` nor a link leads out of it.
 * The result is relative to `root`, starts with a slash and need not exist.
 */
export function resolveUnder(root: string, path: string, followLast: boolean): string {
  checkPath(path);
  const ahead = partsOf(path);
  const resolved: string[] = [];
  let links = 0;
  // Nothing lies below a part that is missing, so nothing there is looked up.
  let missingAt = Number.POSITIVE_INFINITY;
  for (let part = ahead.shift(); part !== undefined; part = ahead.shift()) {
    if (part === "..") {
      resolved.pop();
      if (resolved.length <= missingAt) missingAt = Number.POSITIVE_INFINITY;
      continue;
    }
    const follow = (followLast || ahead.length > 0) && resolved.length < missingAt;
    const location = [root, ...resolved, part].join("/");
    const found = follow ? statOf(location, lstatSync) : undefined;
    if (follow && !found) missingAt = resolved.length;
    if (!found?.isSymbolicLink()) {
      resolved.push(part);
      continue;
    }
    const target = readlinkSync(location);
    if (++links > MOST_LINKS) {
      const message = `${path} leads into a loop of symbolic links`;
      throw new KkError({ code: "path-conflict", message, remedy: "Remove the loop on the node." });
    }
    if (isAbsolute(target)) resolved.length = 0;
    ahead.unshift(...partsOf(target));
  }
  return `/${resolved.join("/")}`;
}

function partsOf(path: string): string[] {
  return path.split("/").filter((part) => part !== "" && part !== ".");
}
