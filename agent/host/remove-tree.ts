import { constants } from "node:fs";
import { lstat, open, readdir, readFile, rmdir, unlink } from "node:fs/promises";
import { systemCode } from "../../shared/errors.ts";
import { withFile } from "./atomic-write.ts";
import { parseMountPoints } from "./mounts.ts";
import { heldBy, unlessMissing } from "./paths.ts";

/**
 * Removes what is in `slot`, which is `path` in the table of mounts. It leaves every mount below, and the folders that
 * lead to one. Each folder is held open while it is emptied, as its owner could swap it for a link.
 */
export async function removeTree(slot: string, path: string): Promise<void> {
  const mounts = await mountPoints();
  const remove = async (slot: string, path: string): Promise<void> => {
    if (!(await lstat(slot)).isDirectory()) return unlink(slot);
    await withFile(open(slot, constants.O_DIRECTORY | constants.O_NOFOLLOW), async ({ fd }) => {
      for (const name of await readdir(heldBy(fd))) {
        if (!mounts.has(`${path}/${name}`)) await unlessMissing(remove(`${heldBy(fd)}/${name}`, `${path}/${name}`));
      }
    });
    await removeEmptyFolder(slot);
  };
  await unlessMissing(remove(slot, path));
}

export async function removeEmptyFolder(slot: string): Promise<void> {
  try {
    await unlessMissing(rmdir(slot));
  } catch (caught) {
    if (!["ENOTEMPTY", "EEXIST", "EBUSY"].includes(systemCode(caught) ?? "")) throw caught;
  }
}

// Device numbers would miss a bind mount from the same disk.
async function mountPoints(): Promise<Set<string>> {
  return new Set(parseMountPoints((await unlessMissing(readFile("/proc/self/mountinfo", "utf8"))) ?? ""));
}
