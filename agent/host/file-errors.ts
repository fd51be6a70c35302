import { KkError, systemCode } from "../../shared/errors.ts";
import { HungMount } from "./file-calls.ts";

/** What was being done to a file, for an error's message. */
export type FileVerb = "read" | "write" | "remove";

const FAULTS: Partial<Record<string, string>> = {
  EROFS: "its file system is read-only",
  EACCES: "permission is denied",
  EPERM: "it is immutable, or its file system does not allow that",
  ENOENT: "its folder has gone, or takes no new files, as in /proc",
  ENOTDIR: "part of its path is a file",
  EISDIR: "it is a folder",
  ENAMETOOLONG: "its name is too long",
  ELOOP: "it leads into a loop of symbolic links",
  EIO: "its disk reports an error",
  ESTALE: "its network share has gone",
  ENOTCONN: "its network share has gone",
};

/** The error for a path that has something else than a regular file. */
export function notAFile(path: string): KkError {
  const message = `${path} exists and is not a regular file`;
  return new KkError({ code: "path-conflict", message, remedy: "Move it away on the node, or choose another path." });
}

/** The error for a path that should exist and does not. */
export function missingFile(path: string): KkError {
  const remedy = "Look for something on the node that removes it, then try again.";
  return new KkError({ code: "path-conflict", message: `${path} does not exist`, remedy });
}

/** Puts a system error in an operator's words. It names the path as given, and not the descriptor that held it. */
export function explainFileError(verb: FileVerb, path: string, caught: unknown): unknown {
  if (caught instanceof HungMount) {
    const remedy = `Bring its server or disk back, or run \`umount --force --lazy ${caught.mountPoint}\` on the node. Then try again.`;
    return new KkError({ code: "path-conflict", message: `cannot ${verb} ${path}: ${caught.message}`, remedy });
  }
  const code = caught instanceof KkError ? undefined : systemCode(caught);
  if (code === undefined || !/^E[A-Z]+$/.test(code)) return caught;
  const options = { cause: caught };
  if (code === "ENOSPC" || code === "EDQUOT") {
    const message = `the node's disk has no room to ${verb} ${path}; the file is as it was`;
    return new KkError({ code: "disk-full", message, remedy: "Free some space there and apply again." }, options);
  }
  const message = `cannot ${verb} ${path}: ${FAULTS[code] ?? `the system reports ${code}`}`;
  const remedy = "Mend that on the node, or choose another path.";
  return new KkError({ code: "path-conflict", message, remedy }, options);
}
