import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { LIMITS } from "../../plan/limits.ts";
import { KkError, messageOf, systemCode } from "../../shared/errors.ts";
import { readInput, UnfitInput } from "../../shared/input-file.ts";
import { note } from "../../shared/terminal.ts";

/** Resolves a path of a plan, which is relative to the plan's folder or starts with `~`. */
export function resolvePlanPath(folder: string, path: string): string {
  return path === "~" || path.startsWith("~/") ? join(homedir(), path.slice(1)) : resolve(folder, path);
}

/** Reads a file or a pipe, and stops a little after `most` bytes. */
export function readNamed(path: string, most: number): Promise<Buffer> {
  return readInput(path, most, () => note(`waiting for whatever writes to the pipe ${path}`));
}

/** Reads a file that is named on the command line, or standard input for `-`. */
export async function readArgument(path: string): Promise<{ file: string; bytes: Buffer }> {
  try {
    const bytes = await (path === "-" ? readAtMost(process.stdin, LIMITS.bytes) : readNamed(path, LIMITS.bytes));
    return { file: path === "-" ? "stdin" : path, bytes };
  } catch (caught) {
    const remedy = "Give the path of a plan. `kkctl init` prints one to start from.";
    throw new KkError({ code: "input-unreadable", message: whyUnreadable(path, caught), remedy });
  }
}

/** Whether a path is standard input or a pipe such as the shell's <(…), which has no folder of its own. */
export function isPipe(path: string): boolean {
  return path === "-" || /^\/(dev|proc)\/(.*\/)?(fd\/\d+|stdin)$/.test(path);
}

export function whyUnreadable(path: string, caught: unknown): string {
  if (caught instanceof UnfitInput) return `${path} ${caught.message}`;
  const reasons: Partial<Record<string, string>> = {
    ENOENT: "does not exist",
    EISDIR: "is a folder",
    EACCES: "is not readable by this user",
  };
  return `${path} ${reasons[systemCode(caught) ?? ""] ?? `cannot be read (${systemCode(caught) ?? messageOf(caught)})`}`;
}

/** Reads a stream until it has more than `most` bytes, so that an endless input does no harm. */
async function readAtMost(stream: AsyncIterable<Buffer>, most: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > most) break;
  }
  return Buffer.concat(chunks);
}
