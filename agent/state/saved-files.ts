import { randomUUID } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { STATE_FOLDER } from "../../shared/agent-paths.ts";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { KkError, type ProblemInit } from "../../shared/errors.ts";
import { contentOfBlock, withBlock, withoutBlock } from "../../shared/marked-block.ts";
import { notAFile } from "../host/file-errors.ts";
import type { FileBody, FileWriter, HeldFile, Host, ReadHost } from "../host/host.ts";
import { RefusedLink } from "../host/paths.ts";
import { temporaryFor } from "../host/writes.ts";
import type { Ledger } from "./ledger.ts";
import type { SavedFile } from "./records.ts";

const ATTRIBUTES = `${STATE_FOLDER}/attributes`;
const KEPT = `${STATE_FOLDER}/kept`;
const KEPT_DAYS = 30;
const NOBODY = 65534;
// Up to this size a copy rides in the journal's own sync.
const MOST_INLINE_BYTES = 16 * 1024;

/** The places in which copies of replaced files are kept. */
export interface Storage {
  readonly host: Host;
  readonly blobs: BlobStore;
}

/** The part of a running task that restoring a file needs. */
export interface Restorer extends Storage {
  readonly reverting: boolean;
  readonly warn: (warning: ProblemInit) => void;
}

type SavedContent = Extract<SavedFile, { was: "file" }>;

/** Gives the real path of a link itself, and not of what it points to. */
export async function realParentPath(host: ReadHost, path: string): Promise<string> {
  return join(await host.realPath(dirname(path)), basename(path));
}

/** Keeps what is at a path whose folders hold no links. */
export function saveFile({ host, blobs }: Storage, ledger: Ledger, path: string): Promise<SavedFile> {
  return host.hold(path, async (held): Promise<SavedFile> => {
    if (!held) return { path, was: "absent", folders: await foldersMadeFor(host, ledger, path) };
    const { type, mode, uid, gid, size } = held.info;
    if (type === "symlink")
      return {
        path,
        was: "link",
        target: (await host.readLink(path)) ?? "",
        uid: await linkOwnerToRestore(host, path, uid),
      };
    if (type !== "file") throw notAFile(path);
    const attributes = (await held.isPlain()) ? undefined : randomUUID();
    if (attributes) await host.write(`${ATTRIBUTES}/${attributes}`, "", { mode, uid, gid, like: held });
    const file = { path, was: "file", mode, uid, gid, attributes } as const;
    const content = size <= MOST_INLINE_BYTES ? await held.read() : undefined;
    if (content) return { ...file, digest: digestOf(content), content: content.toString("base64") };
    const known = await held.digest();
    if (known && (await blobs.missing([known])).length === 0) return { ...file, digest: known };
    return { ...file, digest: (await blobs.add(held.stream())).digest };
  });
}

/** A link that is not trusted now must not come back as one of root's. */
function linkOwnerToRestore(host: ReadHost, path: string, uid: number): Promise<number> {
  return host.realPath(path).then(
    () => uid,
    () => uid || NOBODY,
  );
}

/** Takes back what kkctl did to a path. It writes nothing if the path is as it was. */
export async function restoreFile(task: Restorer, files: FileWriter, saved: SavedFile): Promise<void> {
  const { host } = task;
  const { path, written, block } = saved;
  if (await isTaken(host, path, saved)) return leaveTakenPath(task, path, saved);
  await host.remove(temporaryFor(path));
  const now = await host.hold(path, async (held) => held && { ...held.info, digest: await held.digest() });
  const earlier = saved.was === "file" ? saved.digest : undefined;
  // Someone else has written the file since kkctl did.
  const foreign = now?.type === "file" && written !== undefined && now.digest !== written && now.digest !== earlier;
  if (foreign && block !== undefined) return restoreBlock(task, files, saved, block);
  if (foreign) await keepCopy(task, path);

  if (saved.was === "link") {
    if ((await host.readLink(path)) !== saved.target) await files.symlink(saved.target, path, saved.uid);
    return;
  }
  if (saved.was === "absent") {
    if (now) await files.remove(path);
    return removeMadeFolders(host, saved);
  }
  const { mode, uid, gid, digest, attributes } = saved;
  // This also counts as a use of the blob, which keeps it from being pruned for a while.
  const lost = await isLost(task, saved);
  if (now?.digest === digest && now.mode === mode && now.uid === uid && now.gid === gid) return;
  if (lost) throw copyLost(path);
  if (now?.type === "symlink") await files.remove(path);
  // A block has no say in who may read its file, so that stays as it is now.
  if (now?.type === "file" && block !== undefined) return files.write(path, bodyOf(task, saved), { digest });
  const write = (like?: HeldFile): Promise<void> =>
    files.write(path, bodyOf(task, saved), { mode, uid, gid, digest, like });
  if (attributes) return host.hold(`${ATTRIBUTES}/${attributes}`, write);
  // A plain file's attributes were not saved, as the file that replaced it got the same. A user may have changed theirs.
  await host.hold(path, (held) => write(held?.info.uid === 0 ? held : undefined));
}

/** Whether a folder, or a link that is not kkctl's to follow or replace, has come between kkctl and its file. */
export async function isTaken(host: ReadHost, path: string, saved?: SavedFile): Promise<boolean> {
  try {
    const type = await host.hold(path, async (held) => held?.info.type);
    if (type === "symlink" && saved) return Boolean(saved.written);
    const info = await host.stat(path);
    return info !== undefined && info.type !== "file";
  } catch (caught) {
    if (caught instanceof RefusedLink) return true;
    throw caught;
  }
}

/**
 * Leaves a path to whoever has taken it. That fails a revert, as the node is not as it was. Unmanaging only warns, or
 * any user could keep a node from ever giving the file up.
 */
export async function leaveTakenPath(task: Restorer, path: string, saved?: SavedFile): Promise<void> {
  const copy = saved?.was === "file" && !(await isLost(task, saved)) ? await keep(task, path, bodyOf(task, saved)) : "";
  const conflict: ProblemInit = {
    code: "path-conflict",
    message: `a link or a folder has taken the place of ${path}, so kkctl has left it as it is`,
    remedy: copy
      ? `The file that was there before is kept as ${copy} for ${KEPT_DAYS} days.`
      : "Look at it on the node, and remove it if it should not be there.",
  };
  if (task.reverting) throw new KkError(conflict);
  task.warn(conflict);
}

/** Puts the block back as it was, among the other lines as they are now. */
async function restoreBlock(task: Restorer, files: FileWriter, saved: SavedFile, marker: string): Promise<void> {
  if (saved.was === "file" && (await isLost(task, saved))) throw copyLost(saved.path);
  const before = saved.was === "file" ? await contentOf(task, saved) : Buffer.alloc(0);
  const content = contentOfBlock(before.toString("latin1"), marker);
  const edit = (present: Buffer | undefined): Buffer => {
    const text = present?.toString("latin1") ?? "";
    return Buffer.from(
      content === undefined ? withoutBlock(text, marker, "") : withBlock(text, marker, content),
      "latin1",
    );
  };
  await files.edit(saved.path, edit, marker);
}

async function keep({ host }: Storage, path: string, body: FileBody): Promise<string> {
  const copy = `${KEPT}/${new Date().toISOString().replaceAll(":", "")}${path}`;
  await host.write(copy, body, { mode: 0o600 });
  return copy;
}

async function keepCopy(task: Restorer, path: string): Promise<void> {
  const copy = await keep(task, path, task.host.readStream(path));
  task.warn({
    code: "path-conflict",
    message: `something else had changed ${path} since kkctl wrote it, and that version is kept as ${copy}`,
    remedy: `Take what you need from the copy, which is deleted after ${KEPT_DAYS} days.`,
  });
}

/** Reads the content of a saved file. */
export async function contentOf({ blobs }: Storage, { content, digest }: SavedContent): Promise<Buffer> {
  return content === undefined ? buffer(blobs.read(digest)) : Buffer.from(content, "base64");
}

function bodyOf({ blobs }: Storage, { content, digest }: SavedContent): FileBody {
  return content === undefined ? blobs.read(digest) : Buffer.from(content, "base64");
}

async function isLost({ blobs }: Storage, { content, digest }: SavedContent): Promise<boolean> {
  return content === undefined && (await blobs.missing([digest])).length > 0;
}

function copyLost(path: string): KkError {
  const message = `the agent no longer has its copy of the earlier ${path}`;
  return new KkError({ code: "cannot-revert", message, remedy: "Apply a plan that gives the file that you want." });
}

/** Removes the saved attributes that are old, and that no ledger entry needs. */
export function pruneAttributes(host: Host, ledger: Ledger, olderThanMs: number): Promise<void> {
  const saved = ledger.entries().flatMap(({ files }) => files);
  return prune(host, ATTRIBUTES, olderThanMs, new Set(saved.map((file) => file.was === "file" && file.attributes)));
}

/** Removes the kept copies of others' changes once their time is up. */
export function pruneKeptCopies(host: Host): Promise<void> {
  return prune(host, KEPT, KEPT_DAYS * 24 * 3600_000, new Set());
}

async function prune(host: Host, folder: string, olderThanMs: number, needed: ReadonlySet<unknown>): Promise<void> {
  for (const name of await host.list(folder)) {
    const info = needed.has(name) ? undefined : await host.stat(`${folder}/${name}`);
    if (info && Date.now() - Math.floor(info.mtimeMs) >= olderThanMs) await host.removeTree(`${folder}/${name}`);
  }
}

/** Removes the folders that were made for a file, if they are empty. */
export async function removeMadeFolders(host: Host, saved: SavedFile): Promise<void> {
  for (const folder of saved.was === "absent" ? saved.folders : []) await host.removeEmptyFolder(folder);
}

/**
 * Lists a path's missing folders, and those made for another entry, so that the last file to leave takes them along.
 */
async function foldersMadeFor(host: ReadHost, ledger: Ledger, path: string): Promise<string[]> {
  const folders: string[] = [];
  for (let folder = dirname(path); ledger.hasMade(folder) || !(await host.stat(folder)); folder = dirname(folder)) {
    folders.push(folder);
  }
  return folders;
}
