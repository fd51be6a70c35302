import {
  closeSync,
  fchmodSync,
  fchownSync,
  fdatasync,
  fstatSync,
  fsync,
  ftruncateSync,
  openSync,
  writeFile,
  writeFileSync,
} from "node:fs";
import { chmod, type FileHandle, mkdir, open, readFile, rename, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { systemCode } from "../../shared/errors.ts";
import type { FileBody } from "./host.ts";

const [syncAll, syncData, writeOn] = [promisify(fsync), promisify(fdatasync), promisify(writeFile)];

export interface Attributes {
  readonly mode: number;
  readonly uid: number;
  readonly gid: number;
}

/** Hidden, so that the kubelet and systemd skip it, and always the same, so that a retry clears what a crash left. */
export function temporaryFor(location: string): string {
  return join(dirname(location), `.${basename(location).slice(0, 60)}.kkctl-new`);
}

/** A reader sees the old file or the new one, and a program that runs from the old one keeps running. */
export async function replaceFile(location: string, body: FileBody, attributes: Attributes): Promise<void> {
  const temporary = temporaryFor(location);
  try {
    const file = await createAfresh(temporary);
    try {
      await fill(file, body);
      setAttributes(file, attributes);
      await syncAll(file);
    } finally {
      closeSync(file);
    }
    await rename(temporary, location);
  } catch (caught) {
    try {
      if (systemCode(caught) !== "EBUSY") throw caught;
      await overwrite(location, await readFile(temporary), attributes);
    } finally {
      await rm(temporary, { force: true });
    }
  }
  await syncFolder(dirname(location));
}

/** Makes a folder and its missing parents, whatever the umask is, so that they outlast a power cut. */
export async function makeFolders(location: string, mode: number): Promise<void> {
  try {
    await mkdir(location, { mode });
  } catch (caught) {
    if (systemCode(caught) === "EEXIST") return;
    if (systemCode(caught) !== "ENOENT") throw caught;
    await makeFolders(dirname(location), 0o755);
    await mkdir(location, { mode, recursive: true });
  }
  await chmod(location, mode);
  await syncFolder(dirname(location));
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

async function createAfresh(location: string): Promise<number> {
  try {
    return openSync(location, "wx", 0o600);
  } catch (caught) {
    if (systemCode(caught) === "EEXIST") await rm(location);
    else if (systemCode(caught) === "ENOENT") await makeFolders(dirname(location), 0o755);
    else throw caught;
    return openSync(location, "wx", 0o600);
  }
}

async function fill(file: number, body: FileBody): Promise<void> {
  if (typeof body === "string" || body instanceof Uint8Array) return writeFileSync(file, body);
  for await (const chunk of body) await writeOn(file, chunk);
}

function setAttributes(file: number, { mode, uid, gid }: Attributes): void {
  fchownSync(file, uid, gid);
  fchmodSync(file, mode); // after chown, which clears the set-id bits
}

/** For a file that is a mount point, and so cannot be renamed over. It grows first, so a full disk harms nothing. */
function overwrite(location: string, content: Buffer, attributes: Attributes): Promise<void> {
  return withFile(open(location, "r+"), async (file) => {
    const { size } = await file.stat();
    try {
      await writeAt(file, content, size, content.length);
    } catch (caught) {
      await file.truncate(size);
      throw caught;
    }
    await writeAt(file, content, 0, Math.min(size, content.length));
    await file.truncate(content.length);
    setAttributes(file.fd, attributes);
    await file.sync();
  });
}

async function writeAt(file: FileHandle, content: Buffer, start: number, end: number): Promise<void> {
  for (let at = start; at < end; ) at += (await file.write(content, at, end - at, at)).bytesWritten;
}
