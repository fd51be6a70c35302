import { readlink } from "node:fs/promises";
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

export async function linkTarget(location: string): Promise<string | undefined> {
  try {
    return await unlessMissing(readlink(location));
  } catch (caught) {
    if (systemCode(caught) === "EINVAL") return undefined;
    throw caught;
  }
}

/**
 * Follows links as the kernel would if `root` were `/`, so that neither `..` nor a link leads out of it.
 * The result is relative to `root`, starts with a slash and need not exist.
 */
export async function resolveUnder(root: string, path: string, followLast: boolean): Promise<string> {
  checkPath(path);
  const ahead = partsOf(path);
  const resolved: string[] = [];
  let links = 0;
  for (let part = ahead.shift(); part !== undefined; part = ahead.shift()) {
    if (part === "..") {
      resolved.pop();
      continue;
    }
    const follow = followLast || ahead.length > 0;
    const target = follow ? await linkTarget([root, ...resolved, part].join("/")) : undefined;
    if (target === undefined) {
      resolved.push(part);
      continue;
    }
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
