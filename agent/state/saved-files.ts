import { basename, dirname, join } from "node:path";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import { temporaryFor } from "../host/atomic-write.ts";
import type { FileWriter, Host } from "../host/host.ts";
import { notAFile } from "../host/write-errors.ts";
import type { Ledger } from "./ledger.ts";
import type { SavedFile } from "./records.ts";

// Up to this size a copy rides in the journal's own sync.
const MOST_INLINE_BYTES = 16 * 1024;

export interface Storage {
  readonly host: Host;
  readonly blobs: BlobStore;
}

/** The path of a link itself, and not of what it points to. */
export async function realParentPath(host: Host, path: string): Promise<string> {
  return join(await host.realPath(dirname(path)), basename(path));
}

/** Keeps what is at a path whose folders hold no links. */
export async function saveFile({ host, blobs }: Storage, ledger: Ledger, path: string): Promise<SavedFile> {
  const target = await host.readLink(path);
  if (target !== undefined) return { path, was: "link", target };
  const info = await host.stat(path);
  if (!info) return { path, was: "absent", folders: await foldersMadeFor(host, ledger, path) };
  if (info.type !== "file") throw notAFile(path);
  const file = { path, was: "file", mode: info.mode, uid: info.uid, gid: info.gid } as const;
  const content = info.size <= MOST_INLINE_BYTES ? await host.read(path) : undefined;
  if (content) return { ...file, digest: digestOf(content), content: content.toString("base64") };
  const known = await host.digest(path);
  if (known && (await blobs.missing([known])).length === 0) return { ...file, digest: known };
  return { ...file, digest: (await blobs.add(host.readStream(path))).digest };
}

/** Writes nothing if the path is as it was. */
export async function restoreFile({ host, blobs }: Storage, files: FileWriter, saved: SavedFile): Promise<void> {
  const { path } = saved;
  await host.remove(temporaryFor(path));
  const target = await host.readLink(path);
  if (saved.was === "link") return target === saved.target ? undefined : files.symlink(saved.target, path);
  const info = await host.stat(path);
  if (saved.was === "absent") {
    if (info || target !== undefined) await files.remove(path);
    return removeMadeFolders(host, saved);
  }

  const { mode, uid, gid, digest, content } = saved;
  // This also counts as a use of the blob, which keeps it from being pruned for a while.
  const lost = content === undefined && (await blobs.missing([digest])).length > 0;
  const sameAttributes = target === undefined && info?.mode === mode && info.uid === uid && info.gid === gid;
  if (sameAttributes && (await host.digest(path)) === digest) return;
  if (lost) {
    const message = `the agent no longer has its copy of the earlier ${path}`;
    throw new KkError({ code: "cannot-revert", message, remedy: "Apply a plan that gives the file that you want." });
  }
  if (target !== undefined) await files.remove(path);
  await files.write(path, content === undefined ? blobs.read(digest) : Buffer.from(content, "base64"), {
    mode,
    uid,
    gid,
  });
}

export async function removeMadeFolders(host: Host, saved: SavedFile): Promise<void> {
  for (const folder of saved.was === "absent" ? saved.folders : []) await host.removeEmptyFolder(folder);
}

/** Those that are missing, and those made for another entry, so that the last file to leave takes them along. */
async function foldersMadeFor(host: Host, ledger: Ledger, path: string): Promise<string[]> {
  const others = ledger.entries().flatMap(({ files }) => files);
  const isOurs = (folder: string): boolean =>
    others.some((file) => file.was === "absent" && file.folders.includes(folder));
  const folders: string[] = [];
  for (let folder = dirname(path); isOurs(folder) || !(await host.stat(folder)); folder = dirname(folder)) {
    folders.push(folder);
  }
  return folders;
}
