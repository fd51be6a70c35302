import { randomBytes } from "node:crypto";
import { Readable } from "node:stream";
import { create } from "@bufbuild/protobuf";
import { sealClusterBackup } from "../../../shared/backup/file.ts";
import { BACKED_UP_FILES, BACKUP_COPY, backupsAmong, CA_FILES, objectKey } from "../../../shared/backup/names.ts";
import { S3 } from "../../../shared/backup/s3.ts";
import { digestOf, hexOf, measure } from "../../../shared/blobs/digest.ts";
import { ENCRYPTION_CONFIG } from "../../../shared/encryption.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import {
  type BackupHeader,
  BackupHeaderSchema,
  type BackupSettings,
  type MakeBackup,
  type S3Bucket,
} from "../../../shared/gen/kkctl/v1/backup_pb.ts";
import { PKI } from "../../../shared/kubeadm.ts";
import type { ReadHost, WriteContext } from "../../host/host.ts";
import { configuredKeyFile, readKeyRing } from "../encryption/key-file.ts";
import { type ActContext, required } from "../resource.ts";
import { newestSnapshot, recordBackup } from "./snapshots.ts";

/** Makes a backup of the node's newest snapshot, and sends it to the bucket if there is one. */
export async function makeBackup(
  { settings: given, sealedPlan, keepCopy }: Omit<MakeBackup, "$typeName">,
  context: WriteContext & Pick<ActContext, "log"> & Partial<Pick<ActContext, "warn">>,
): Promise<void> {
  const { host } = context;
  const settings = required(given, "the settings of backups");
  const { folder, node, s3 } = settings;
  // The timer and an operator may be at work at once.
  const path = `${folder}/${keepCopy ? BACKUP_COPY : `.${BACKUP_COPY}.${randomBytes(4).toString("hex")}`}`;
  let isSealed = false;
  try {
    const snapshot = required(await newestSnapshot(host, folder), "a snapshot");
    // The keys are read after the snapshot was taken, so they include each one that it needs.
    const header = create(BackupHeaderSchema, { ...snapshot, node, sealedPlan, pki: await readPki(host) });
    const sealed = sealClusterBackup(header, host.readStream(`${folder}/${snapshot.name}`), settings);
    await host.write(path, Readable.from(sealed, { objectMode: false }), { mode: 0o600 });
    isSealed = true;
    if (!s3) return;
    context.log(`sent ${s3.bucket}/${await send(path, header, settings, s3, context)}`);
    await recordBackup(host, { offNodeUnixMs: Number(header.takenUnixMs), failure: "" });
  } catch (caught) {
    if (s3) await recordBackup(host, { failure: messageOf(caught) }).catch(() => {});
    // The operator's copy is most needed when the bucket is down.
    if (!keepCopy || !isSealed || !context.warn) throw caught;
    context.warn({ code: "s3-failed", message: messageOf(caught), remedy: "The backup is only in your file." });
  } finally {
    if (!keepCopy) await host.remove(path);
  }
}

/** Writes, lists, reads and deletes an object, as the timer will, so that a wrong setting fails now. */
export function proveBucket({ node }: BackupSettings, bucket: S3Bucket, signal: AbortSignal): Promise<void> {
  const [key, content] = [`${bucket.prefix}check-from-${node}`, randomBytes(16)];
  return S3.use(bucket, signal, async (s3) => {
    await s3.put(key, { size: content.length, digest: digestOf(content), open: () => Readable.from([content]) });
    const [listed, read] = [await s3.list(bucket.prefix), await measure(await s3.get(key))];
    await s3.delete(key);
    if (listed.includes(key) && read.digest === digestOf(content)) return;
    const message = `${bucket.endpoint} took an object, and does not give it back`;
    throw new KkError({ code: "s3-failed", message, remedy: "Check that this is the endpoint of an S3 server." });
  });
}

/** Retention counts only this node's backups of this cluster, so a new cluster never pushes out the lost one's. */
async function send(
  path: string,
  { pki, takenUnixMs }: BackupHeader,
  { node, keep }: BackupSettings,
  bucket: S3Bucket,
  { host, signal }: WriteContext,
): Promise<string> {
  const origin = `${node}-${hexOf(digestOf(pki["ca.crt"] ?? "")).slice(0, 8)}`;
  const key = objectKey(bucket.prefix, new Date(Number(takenUnixMs)), origin);
  const open = (): Readable => host.readStream(path);
  await S3.use(bucket, signal, async (s3) => {
    await s3.put(key, { ...(await measure(open())), open });
    const others = backupsAmong(await s3.list(bucket.prefix), origin).filter((other) => other !== key);
    for (const old of others.slice(keep - 1)) await s3.delete(old);
  });
  return key;
}

async function readPki(host: ReadHost): Promise<Record<string, Buffer>> {
  const pki: Record<string, Buffer> = {};
  // An API server that runs has its keys in memory, so nothing else fails without them.
  if ((await configuredKeyFile(host)) === ENCRYPTION_CONFIG && Object.keys((await readKeyRing(host)).keys).length === 0)
    throw missing(ENCRYPTION_CONFIG);
  for (const name of BACKED_UP_FILES) {
    const content = await host.read(`${PKI}/${name}`);
    if (content) pki[name] = content;
    else if (CA_FILES.includes(name)) throw missing(`${PKI}/${name}`);
  }
  return pki;
}

function missing(path: string): KkError {
  const message = `${path} is missing, and a backup without it could not be restored`;
  const remedy = "Put it back from another control plane, or from an earlier backup.";
  return new KkError({ code: "cluster-not-ready", message, remedy });
}
