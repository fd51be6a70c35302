import { constants, type Stats } from "node:fs";
import {
  type FileHandle,
  lchown,
  lstat,
  mkdir,
  readdir,
  readFile,
  rename,
  rmdir,
  symlink,
  unlink,
} from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { KkError, systemCode } from "../../shared/errors.ts";
import { type FileCalls, TRANSFER_MS } from "./file-calls.ts";
import type { FileBody } from "./host.ts";
import { parseMountPoints } from "./mounts.ts";
import { type Entry, heldBy, isRoots, unlessMissing, wasMoved } from "./paths.ts";
import { commandFailed, runProgram } from "./programs.ts";

const FOLDER_ITSELF = constants.O_DIRECTORY | constants.O_NOFOLLOW;
const MOST_LINK_ATTEMPTS = 20;

/** What a written file gets besides its content. */
export interface Attributes {
  readonly mode: number;
  readonly uid: number;
  readonly gid: number;
  /** The location of a file whose ACL and extended attributes to copy. */
  readonly like?: string;
}

/**
 * Names a file's temporary. It is hidden, so that the kubelet and systemd skip it, and always the same, so that a retry
 * clears what a crash left.
 */
export function temporaryFor(location: string): string {
  return join(dirname(location), `.${basename(location).slice(0, 60)}.kkctl-new`);
}

/**
 * Replaces a file atomically: a reader sees the old file or the new one, and a program that runs from the old one keeps
 * running. It describes the new file. It gives undefined, and replaces nothing, if `isStillDue` says so at the last moment.
 */
export async function replaceFile(
  entry: Entry,
  body: FileBody,
  attributes: Attributes,
  isStillDue?: () => Promise<boolean>,
): Promise<Stats | undefined> {
  const { slot, calls } = entry;
  const temporary = temporaryFor(slot);
  let isRenamed = false;
  const replace = async (file: FileHandle): Promise<Stats | undefined> => {
    const chunks = typeof body === "string" || body instanceof Uint8Array ? [body] : body;
    for await (const chunk of chunks) await calls.run(() => file.writeFile(chunk), TRANSFER_MS);
    await setAttributes(file, attributes, calls);
    await calls.run(() => file.sync(), TRANSFER_MS);
    if (isStillDue && !(await isStillDue())) return undefined;
    try {
      await calls.run(() => rename(temporary, slot), TRANSFER_MS);
      isRenamed = true;
    } catch (caught) {
      if (systemCode(caught) !== "EBUSY") throw caught;
      const content = await calls.run(() => readFile(heldBy(file.fd)), TRANSFER_MS);
      // `like` may be the mount point itself, which `cp` will not copy onto.
      await overwrite(entry, content, { ...attributes, like: attributes.like && heldBy(file.fd) });
    }
    return calls.run(() => file.stat());
  };
  await removeName(temporary, calls);
  const replaced = await calls
    .withFile(temporary, "wx+", replace)
    .finally(() => isRenamed || removeName(temporary, calls));
  if (replaced) await syncFolderOf(entry);
  return replaced;
}

/** Replaces what is at a path with a symbolic link, atomically. */
export async function replaceLink(entry: Entry, destination: string, uid: number): Promise<void> {
  const { slot, calls } = entry;
  const placeFrom = async (temporary: string): Promise<void> => {
    await removeName(temporary, calls);
    try {
      await calls.run(() => symlink(destination, temporary));
      await calls.run(() => lchown(temporary, uid, -1));
      await calls.run(() => rename(temporary, slot));
    } finally {
      await removeName(temporary, calls);
    }
  };
  if (!entry.inOpenFolder) await placeFrom(temporaryFor(slot));
  else {
    // Others must get no chance to take the link while it is still root's.
    await withPrivateFolder(entry, async (folder) => {
      // If a busy node is slow between these calls, the link counts as one that was moved, and is made again.
      for (let attempt = 0; attempt < MOST_LINK_ATTEMPTS; attempt++) {
        await placeFrom(temporaryFor(`${folder}/link`));
        const placed = await calls.run(() => lstat(slot));
        if (!isRoots(placed) || !wasMoved(placed)) return;
      }
    });
  }
  await syncFolderOf(entry);
}

/** Lends a folder beside an entry that only the agent can enter. */
async function withPrivateFolder(entry: Entry, use: (folder: string) => Promise<void>): Promise<void> {
  const { calls } = entry;
  const slot = `${temporaryFor(entry.slot)}.d`;
  await calls
    .run(() => mkdir(slot, { mode: 0o700 }))
    .catch((caught: unknown) => {
      if (systemCode(caught) !== "EEXIST") throw caught;
    });
  await calls.withFile(slot, FOLDER_ITSELF, async (folder) => {
    const found = await calls.run(() => folder.stat());
    if (!isRoots(found) || (found.mode & 0o022) !== 0) {
      const message = `${temporaryFor(entry.path)}.d is another user's, and is in the way of a link that kkctl makes`;
      throw new KkError({ code: "path-conflict", message, remedy: "Remove it on the node, and apply again." });
    }
    await use(heldBy(folder.fd)).finally(() => removeEmptyFolder({ slot, calls }));
  });
}

/** Makes a folder, whatever the umask is, so that it outlasts a power cut. One that exists is fine. */
export async function makeFolder(entry: Entry, mode: number): Promise<void> {
  const { slot, calls } = entry;
  try {
    await calls.run(() => mkdir(slot, { mode }));
  } catch (caught) {
    if (systemCode(caught) === "EEXIST") return;
    throw caught;
  }
  await calls.withFile(slot, FOLDER_ITSELF, (folder) =>
    calls.run(async () => {
      // The owner of the folder above may have put another in its place.
      if (isRoots(await folder.stat()) && (await readdir(heldBy(folder.fd))).length === 0) await folder.chmod(mode);
    }),
  );
  await syncFolderOf(entry);
}

/** Removes a file or a link, so that it stays gone after a power cut. */
export async function removeFile(entry: Entry): Promise<void> {
  await removeName(entry.slot, entry.calls);
  await unlessMissing(syncFolderOf(entry));
}

function removeName(slot: string, calls: FileCalls): Promise<void> {
  return unlessMissing(calls.run(() => unlink(slot), TRANSFER_MS));
}

function syncFolderOf({ slot, calls }: Entry): Promise<void> {
  return calls.withFile(dirname(slot), "r", (folder) => calls.run(() => folder.sync(), TRANSFER_MS));
}

/** Adds all of a text to the end of a file, or none of it. */
export function appendText({ slot, calls }: Entry, text: string, sync: boolean): Promise<void> {
  const append = async (file: FileHandle): Promise<void> => {
    const { size } = await file.stat();
    try {
      await file.writeFile(text);
      if (sync) await file.datasync();
    } catch (caught) {
      await file.truncate(size);
      throw caught;
    }
  };
  return calls.withFile(slot, "a", (file) => calls.run(() => append(file), TRANSFER_MS));
}

/** The owner comes first, as a change of it clears capabilities and the set-id bits. */
async function setAttributes(file: FileHandle, { mode, uid, gid, like }: Attributes, calls: FileCalls): Promise<void> {
  await calls.run(() => file.chown(uid, gid), TRANSFER_MS);
  if (like !== undefined) {
    // The file may have inherited an ACL from its folder, and newer versions of `cp` leave that in place.
    await runProgram(["setfacl", "--remove-all", "--", heldBy(file.fd)], { timeoutMs: TRANSFER_MS });
    // Node.js has no call for extended attributes, and `cp` is the one tool for them that every host has.
    const argv = ["cp", "--attributes-only", "--preserve=mode,xattr", "--", like, heldBy(file.fd)];
    const result = await runProgram(argv, { timeoutMs: TRANSFER_MS });
    if (result.exitCode !== 0) throw commandFailed(argv, "could not copy an ACL or extended attributes", result);
  }
  await calls.run(() => file.chmod(mode), TRANSFER_MS);
}

/** Writes a file that is a mount point, and so cannot be renamed over. It grows first, so a full disk harms nothing. */
function overwrite({ slot, calls }: Entry, content: Buffer, attributes: Attributes): Promise<void> {
  const fill = async (file: FileHandle): Promise<void> => {
    const { size } = await file.stat();
    try {
      await writeAt(file, content, size, content.length);
    } catch (caught) {
      await file.truncate(size);
      throw caught;
    }
    await writeAt(file, content, 0, Math.min(size, content.length));
    await file.truncate(content.length);
  };
  return calls.withFile(slot, constants.O_RDWR | constants.O_NOFOLLOW, async (file) => {
    await calls.run(() => fill(file), TRANSFER_MS);
    await setAttributes(file, attributes, calls);
    await calls.run(() => file.sync(), TRANSFER_MS);
  });
}

async function writeAt(file: FileHandle, content: Buffer, start: number, end: number): Promise<void> {
  for (let at = start; at < end; ) at += (await file.write(content, at, end - at, at)).bytesWritten;
}

/**
 * Removes a tree, whose top is `path` in the table of mounts. It leaves every mount below, and the folders that lead to
 * one. Each folder is held open while it is emptied, as its owner could swap it for a link.
 */
export async function removeTree({ slot, calls }: Entry, path: string): Promise<void> {
  const mounts = await mountPoints();
  const remove = async (slot: string, path: string): Promise<void> => {
    if (!(await calls.run(() => lstat(slot))).isDirectory()) return removeName(slot, calls);
    await calls.withFile(slot, FOLDER_ITSELF, async ({ fd }) => {
      for (const name of await calls.run(() => readdir(heldBy(fd)), TRANSFER_MS)) {
        if (!mounts.has(`${path}/${name}`)) await unlessMissing(remove(`${heldBy(fd)}/${name}`, `${path}/${name}`));
      }
    });
    await removeEmptyFolder({ slot, calls });
  };
  await unlessMissing(remove(slot, path));
}

/** Removes a folder unless it holds something or is a mount point. */
export async function removeEmptyFolder({ slot, calls }: Pick<Entry, "slot" | "calls">): Promise<void> {
  try {
    await unlessMissing(calls.run(() => rmdir(slot)));
  } catch (caught) {
    if (!["ENOTEMPTY", "EEXIST", "EBUSY"].includes(systemCode(caught) ?? "")) throw caught;
  }
}

// Device numbers would miss a bind mount from the same disk.
async function mountPoints(): Promise<Set<string>> {
  return new Set(parseMountPoints((await unlessMissing(readFile("/proc/self/mountinfo", "utf8"))) ?? ""));
}
