import { createReadStream, existsSync } from "node:fs";
import { mkdtemp, rename, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { buffer } from "node:stream/consumers";
import { createInflateRaw } from "node:zlib";
import { type CoordinatorClient, withCoordinator } from "../../../client/connect.ts";
import { uploadMissing } from "../../../client/upload.ts";
import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import { measure } from "../../../shared/blobs/digest.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import type { Snapshot } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import { timestampOf } from "../../../shared/words.ts";
import { blobMessage } from "../../../supply/downloads/local-files.ts";
import { formatTable } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";

export interface EtcdFlags extends FollowOptions {
  readonly plan?: string;
  readonly out?: string;
  readonly confirm?: string;
  readonly etcdArchive?: string;
}

// The local header of a zip file's first member.
const ZIP = { signature: 0x04034b50, length: 30, method: 8, nameLength: 26, extraLength: 28 };
const DEFLATE = 8;

export async function backup(flags: EtcdFlags): Promise<void> {
  const { plan, out } = flags;
  await withCoordinator(flags, async (client) => {
    const known = new Set((await client.listSnapshots({ plan })).snapshots.map(({ node, name }) => `${node}/${name}`));
    await startAndFollow(client, { case: "etcdBackup", value: { plan } }, flags, async (_, current) => {
      const saved = (await current.listSnapshots({ plan })).snapshots.find(
        ({ node, name }) => !known.has(`${node}/${name}`),
      );
      if (!saved)
        throw new KkError({ code: "not-found", message: "the new snapshot is gone", remedy: "Back up again." });
      if (out !== undefined) await fetchSnapshot(current, plan, saved, out);
      const copy = out === undefined ? "" : `, and a copy as ${out}`;
      return {
        text: `Saved ${saved.name} on ${saved.node}${copy}.\n`,
        json: { snapshot: snapshotJson(saved), file: out ?? null },
      };
    });
  });
}

export async function list(flags: EtcdFlags): Promise<void> {
  const { snapshots, problems } = await withCoordinator(flags, (client) => client.listSnapshots({ plan: flags.plan }));
  const rows = snapshots.map(({ name, node, size, takenUnixMs }) => [
    name,
    node,
    timestampOf(takenUnixMs) ?? "",
    `${size}`,
  ]);
  const text = formatTable(["SNAPSHOT", "NODE", "TAKEN", "BYTES"], rows);
  report(flags, { text, json: { snapshots: snapshots.map(snapshotJson) }, problems });
}

export async function restore(wanted: string, flags: EtcdFlags): Promise<void> {
  const { confirm: plan, etcdArchive } = flags;
  if (!plan || (flags.plan ?? plan) !== plan) {
    const message = "a restore loses every change to the cluster since the snapshot, so it needs the plan's name";
    throw new KkError({ code: "change-refused", message, remedy: "Add --confirm PLAN-NAME." });
  }
  const folder = await mkdtemp(join(tmpdir(), "kkctl-restore-"));
  try {
    await withCoordinator(flags, async (client) => {
      const path = existsSync(wanted) ? wanted : join(folder, "snapshot");
      if (path !== wanted) {
        const found = (await client.listSnapshots({ plan })).snapshots.find(({ name }) => name === wanted);
        const message = `${wanted} is neither a file nor a snapshot on a node`;
        if (!found) throw new KkError({ code: "not-found", message, remedy: "See `kkctl etcd list`." });
        await fetchSnapshot(client, plan, found, path);
      }
      const snapshot = await measured(wanted, () => readSnapshotFile(path), "Give a snapshot's file.");
      const release = await measuredArchive(etcdArchive);
      await uploadMissing(client, release ? [snapshot, release] : [snapshot]);
      const value = { plan, snapshot: blobMessage(snapshot), release: release && blobMessage(release) };
      await startAndFollow(client, { case: "etcdRestore", value }, flags);
    });
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/**
 * Reads a snapshot, and unpacks it if it is in a zip file that k3s made. k3s is not given the zip file, as many of its
 * releases cannot open one by its full path. The snapshot has a checksum of its own, which the coordinator checks.
 */
export async function* readSnapshotFile(path: string): AsyncIterable<Uint8Array> {
  const header = await buffer(createReadStream(path, { end: ZIP.length - 1 }));
  if (header.length < ZIP.length || header.readUInt32LE() !== ZIP.signature) return yield* createReadStream(path);
  if (header.readUInt16LE(ZIP.method) !== DEFLATE)
    throw new Error("k3s did not make this zip file, so unpack it first");
  const start = ZIP.length + header.readUInt16LE(ZIP.nameLength) + header.readUInt16LE(ZIP.extraLength);
  yield* pipeline(createReadStream(path, { start }), createInflateRaw(), () => {});
}

/** The file that --etcd-archive names, if it names one. */
export async function measuredArchive(path: string | undefined): Promise<LocalBlob | undefined> {
  return path === undefined
    ? undefined
    : measured(path, () => createReadStream(path), "Give etcd's release, as a .tar.gz.");
}

export async function measured(
  name: string,
  open: () => AsyncIterable<Uint8Array>,
  remedy: string,
): Promise<LocalBlob> {
  try {
    return { name, open, ...(await measure(open())) };
  } catch (cause) {
    throw new KkError({ code: "input-unreadable", message: `${name}: ${messageOf(cause)}`, remedy });
  }
}

function snapshotJson({ node, name, size, takenUnixMs }: Snapshot): object {
  return { name, node, bytes: Number(size), taken: timestampOf(takenUnixMs) };
}

/** Downloads a snapshot to a private file, as it holds every secret. The file gets its name only when it is whole. */
export async function fetchSnapshot(
  client: CoordinatorClient,
  plan: string | undefined,
  { node, name }: Pick<Snapshot, "node" | "name">,
  path: string,
): Promise<void> {
  async function* chunks(): AsyncIterable<Uint8Array> {
    for await (const { data } of client.readSnapshot({ plan, node, name })) yield data;
  }
  const partial = `${path}.${process.pid}.partial`;
  try {
    await writeFile(partial, chunks(), { mode: 0o600, flag: "wx", flush: true });
    await rename(partial, path);
  } catch (cause) {
    await rm(partial, { force: true });
    if (cause instanceof KkError) throw cause;
    const remedy = `Give --out a file that you can write. The snapshot is still on ${node}.`;
    throw new KkError({ code: "disk-failed", message: `cannot write ${path}: ${messageOf(cause)}`, remedy }, { cause });
  }
}
