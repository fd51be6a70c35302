import { create } from "@bufbuild/protobuf";
import { BACKUP_COPY, BACKUP_RECORD } from "../../../shared/backup/names.ts";
import { KkError } from "../../../shared/errors.ts";
import { type BackupFacts, BackupFactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Host, ReadHost } from "../../host/host.ts";

interface SnapshotFile {
  readonly name: string;
  readonly size: bigint;
  readonly takenUnixMs: bigint;
}

/** What a node knows of the backups that have left it. */
interface BackupRecord {
  /** When the newest was taken. */
  readonly offNodeUnixMs?: number;
  /** Why the last one was not sent. */
  readonly failure?: string;
}

/** The names that the backup script gives. The folder may hold other files too. */
const OWN_SNAPSHOT = /^etcd-\d{8}T\d{6}Z\.db$/;

/** Lists the snapshots in a folder. One that is still being written has a hidden name, and is left out. */
export async function listSnapshotFiles(host: ReadHost, folder: string): Promise<SnapshotFile[]> {
  const names = (await host.list(folder)).filter((name) => !name.startsWith(".") && name !== BACKUP_COPY);
  const found = await Promise.all(names.map((name) => host.stat(`${folder}/${name}`)));
  return names.flatMap((name, index) => {
    const info = found[index];
    return info?.type === "file"
      ? [{ name, size: BigInt(info.size), takenUnixMs: BigInt(Math.floor(info.mtimeMs)) }]
      : [];
  });
}

/** Finds the newest snapshot that the backup script has saved. */
export async function newestSnapshot(host: ReadHost, folder: string): Promise<SnapshotFile | undefined> {
  return newestOf((await listSnapshotFiles(host, folder)).filter(({ name }) => OWN_SNAPSHOT.test(name)));
}

/** Streams a snapshot that the folder lists, or the copy of a backup, which goes once it has been read whole. */
export async function* readSnapshotFile(host: Host, folder: string, name: string): AsyncIterable<{ data: Uint8Array }> {
  const path = `${folder}/${name}`;
  const copy = name === BACKUP_COPY ? await host.stat(path) : undefined;
  if (!copy && !(await listSnapshotFiles(host, folder)).some((file) => file.name === name)) {
    throw new KkError({
      code: "not-found",
      message: `${folder} has no snapshot ${name}`,
      remedy: "See `kkctl etcd list`.",
    });
  }
  for await (const data of host.readStream(path)) yield { data };
  if (!copy) return;
  await recordBackup(host, { offNodeUnixMs: Math.floor(copy.mtimeMs) });
  await host.remove(path);
}

export async function backupFacts(host: ReadHost, folder: string): Promise<BackupFacts> {
  const [files, { offNodeUnixMs = 0, failure }] = await Promise.all([
    listSnapshotFiles(host, folder),
    readRecord(host),
  ]);
  const newestUnixMs = newestOf(files)?.takenUnixMs;
  return create(BackupFactsSchema, { newestUnixMs, offNodeUnixMs: BigInt(offNodeUnixMs), failure });
}

export async function recordBackup(host: Host, news: BackupRecord): Promise<void> {
  await host.write(BACKUP_RECORD, `${JSON.stringify({ ...(await readRecord(host)), ...news })}\n`, { mode: 0o600 });
}

async function readRecord(host: ReadHost): Promise<BackupRecord> {
  return JSON.parse((await host.readText(BACKUP_RECORD)) ?? "{}") as BackupRecord;
}

function newestOf(files: readonly SnapshotFile[]): SnapshotFile | undefined {
  return files.toSorted((a, b) => Number(b.takenUnixMs - a.takenUnixMs))[0];
}
