import { lstat, readdir, readFile, rm, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { systemCode } from "../../shared/errors.ts";
import { parseMountPoints } from "./mounts.ts";
import { unlessMissing } from "./paths.ts";

/** Leaves every mount below `location`, and the folders that lead to one. */
export async function removeTree(location: string): Promise<void> {
  const mounts = await mountPoints();
  const remove = async (path: string): Promise<void> => {
    const found = await unlessMissing(lstat(path));
    if (!found) return;
    if (!found.isDirectory()) return rm(path, { force: true });
    for (const name of await readdir(path)) {
      if (!mounts.has(join(path, name))) await remove(join(path, name));
    }
    await removeEmptyFolder(path);
  };
  await remove(location);
}

export async function removeEmptyFolder(location: string): Promise<void> {
  try {
    await unlessMissing(rmdir(location));
  } catch (caught) {
    if (!["ENOTEMPTY", "EEXIST", "EBUSY"].includes(systemCode(caught) ?? "")) throw caught;
  }
}

// Device numbers would miss a bind mount from the same disk.
async function mountPoints(): Promise<Set<string>> {
  return new Set(parseMountPoints((await unlessMissing(readFile("/proc/self/mountinfo", "utf8"))) ?? ""));
}
