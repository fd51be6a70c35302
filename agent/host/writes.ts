import {
  closeSync,
  constants,
  fchmodSync,
  fchownSync,
  fdatasync,
  fstatSync,
  fsync,
  ftruncateSync,
  lchownSync,
  openSync,
  renameSync,
  symlinkSync,
  writeFile,
  writeFileSync,
} from "node:fs";
import { type FileHandle, lstat, mkdir, open, readdir, readFile, rmdir, unlink } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { systemCode } from "../../shared/errors.ts";
import type { FileBody } from "./host.ts";
import { parseMountPoints } from "./mounts.ts";
import { heldBy, isRoots, unlessMissing } from "./paths.ts";
import { commandFailed, runProgram } from "./programs.ts";

const [syncAll, syncData, writeOn] = [promisify(fsync), promisify(fdatasync), promisify(writeFile)];

export interface Attributes {
  readonly mode: number;
  readonly uid: number;
  readonly gid: number;
  /** The location of a file whose ACL and extended attributes to copy. */
  readonly like?: string;
}

/** Hidden, so that the kubelet and systemd skip it, and always the same, so that a retry clears what a crash left. */
export function temporaryFor(location: string): string {
  return join(dirname(location), `.${basename(location).slice(0, 60)}.kkctl-new`);
}

/**
 * A reader sees the old file or the new one, and a program that runs from the old one keeps running. It is false, and
 * nothing is replaced, if `isStillDue` says so at the last moment.
 */
export async function replaceFile(
  slot: string,
  body: FileBody,
  attributes: Attributes,
  isStillDue: () => boolean = () => true,
): Promise<boolean> {
  const temporary = temporaryFor(slot);
  await unlessMissing(unlink(temporary));
  const file = openSync(temporary, "wx+", 0o600);
  try {
    await fill(file, body);
    await setAttributes(file, attributes);
    await syncAll(file);
    if (!isStillDue()) return false;
    try {
      renameSync(temporary, slot);
    } catch (caught) {
      if (systemCode(caught) !== "EBUSY") throw caught;
      // `like` may be the mount point itself, which `cp` will not copy onto.
      await overwrite(slot, await readFile(heldBy(file)), { ...attributes, like: attributes.like && heldBy(file) });
    }
  } finally {
    closeSync(file);
    await unlessMissing(unlink(temporary));
  }
  await syncFolder(dirname(slot));
  return true;
}

export async function replaceLink(slot: string, target: string, uid: number): Promise<void> {
  const temporary = temporaryFor(slot);
  await unlessMissing(unlink(temporary));
  try {
    // With no pause between them, or the link would count as one that was moved.
    symlinkSync(target, temporary);
    lchownSync(temporary, uid, -1);
    renameSync(temporary, slot);
  } finally {
    await unlessMissing(unlink(temporary));
  }
  await syncFolder(dirname(slot));
}

/** Makes a folder, whatever the umask is, so that it outlasts a power cut. One that exists is fine. */
export async function makeFolder(slot: string, mode: number): Promise<void> {
  try {
    await mkdir(slot, { mode });
  } catch (caught) {
    if (systemCode(caught) === "EEXIST") return;
    throw caught;
  }
  await withFile(open(slot, constants.O_DIRECTORY | constants.O_NOFOLLOW), async (folder) => {
    // The owner of the folder above may have put another in its place.
    if (isRoots(await folder.stat()) && (await readdir(heldBy(folder.fd))).length === 0) await folder.chmod(mode);
  });
  await syncFolder(dirname(slot));
}

export async function syncFolder(location: string): Promise<void> {
  const folder = openSync(location, "r");
  await syncAll(folder).finally(() => closeSync(folder));
}

/** All of the text or none. Only the wait for the disk is worth a trip through the thread pool. */
export async function appendText(location: string, text: string, sync: boolean): Promise<void> {
  const file = openSync(location, "a", 0o600);
  try {
    const { size } = fstatSync(file);
    try {
      writeFileSync(file, text);
      if (sync) await syncData(file);
    } catch (caught) {
      ftruncateSync(file, size);
      throw caught;
    }
  } finally {
    closeSync(file);
  }
}

export async function withFile(opening: Promise<FileHandle>, use: (file: FileHandle) => Promise<void>): Promise<void> {
  const file = await opening;
  try {
    await use(file);
  } finally {
    await file.close();
  }
}

async function fill(file: number, body: FileBody): Promise<void> {
  if (typeof body === "string" || body instanceof Uint8Array) return writeFileSync(file, body);
  for await (const chunk of body) await writeOn(file, chunk);
}

/** The owner comes first, as a change of it clears capabilities and the set-id bits. */
async function setAttributes(file: number, { mode, uid, gid, like }: Attributes): Promise<void> {
  fchownSync(file, uid, gid);
  if (like !== undefined) {
    // Node.js has no call for extended attributes, and `cp` is the one tool for them that every host has.
    const argv = ["cp", "--attributes-only", "--preserve=mode,xattr", "--", like, heldBy(file)];
    const result = await runProgram(argv);
    if (result.exitCode !== 0) throw commandFailed(argv, "could not copy an ACL or extended attributes", result);
  }
  fchmodSync(file, mode);
}

/** For a file that is a mount point, and so cannot be renamed over. It grows first, so a full disk harms nothing. */
function overwrite(location: string, content: Buffer, attributes: Attributes): Promise<void> {
  return withFile(open(location, constants.O_RDWR | constants.O_NOFOLLOW), async (file) => {
    const { size } = await file.stat();
    try {
      await writeAt(file, content, size, content.length);
    } catch (caught) {
      await file.truncate(size);
      throw caught;
    }
    await writeAt(file, content, 0, Math.min(size, content.length));
    await file.truncate(content.length);
    await setAttributes(file.fd, attributes);
    await file.sync();
  });
}

async function writeAt(file: FileHandle, content: Buffer, start: number, end: number): Promise<void> {
  for (let at = start; at < end; ) at += (await file.write(content, at, end - at, at)).bytesWritten;
}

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
