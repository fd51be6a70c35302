import { KkError, systemCode } from "../../shared/errors.ts";

export function notAFile(path: string): KkError {
  const message = `${path} exists and is not a regular file`;
  return new KkError({ code: "path-conflict", message, remedy: "Move it away on the node, or choose another path." });
}

export function explainWrite(path: string, caught: unknown): unknown {
  const code = systemCode(caught) ?? "";
  if (code === "ENOSPC" || code === "EDQUOT") {
    const message = `the node's disk has no room to write ${path}; the file is as it was`;
    return new KkError(
      { code: "disk-full", message, remedy: "Free some space there and apply again." },
      { cause: caught },
    );
  }
  const reason = WRITE_FAULTS[code];
  if (!reason) return caught;
  const message = `cannot write ${path}: ${reason}`;
  return new KkError(
    { code: "path-conflict", message, remedy: "Mend that on the node, or choose another path." },
    { cause: caught },
  );
}

const WRITE_FAULTS: Partial<Record<string, string>> = {
  EROFS: "its file system is read-only",
  EACCES: "permission is denied",
  EPERM: "it is immutable, or the agent may not set its owner",
  ENOTDIR: "part of its path is a file",
  EISDIR: "it is a folder",
  ENAMETOOLONG: "its name is too long",
};
