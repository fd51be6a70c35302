import { randomUUID } from "node:crypto";
import { link, mkdir, open, readFile, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { diskError } from "./blobs/blob-store.ts";
import { systemCode } from "./errors.ts";

/** Writes a file atomically and syncs it. Only the owner can read it, or the folders that are made for it. */
export async function writePrivateFile(path: string, content: string | Uint8Array): Promise<void> {
  await publish(path, content, rename);
}

/** Like `writePrivateFile`, unless the file exists. Of several callers at once, exactly one gets true. */
export function createPrivateFile(path: string, content: string | Uint8Array): Promise<boolean> {
  return publish(path, content, link);
}

export function readTextIfPresent(path: string): Promise<string | undefined> {
  return readFile(path, "utf8").catch((caught: unknown) => {
    if (systemCode(caught) === "ENOENT") return undefined;
    throw caught;
  });
}

async function publish(
  path: string,
  content: string | Uint8Array,
  name: (from: string, to: string) => Promise<void>,
): Promise<boolean> {
  const draft = `${path}.${randomUUID()}.draft`;
  try {
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    const file = await open(draft, "wx", 0o600);
    await file
      .writeFile(content)
      .then(() => file.sync())
      .finally(() => file.close());
    await name(draft, path);
    return true;
  } catch (caught) {
    if (systemCode(caught) === "EEXIST" && (caught as NodeJS.ErrnoException).syscall === "link") return false;
    throw diskError(path, caught);
  } finally {
    await rm(draft, { force: true }).catch(() => {});
  }
}
