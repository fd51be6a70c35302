import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { stringify } from "yaml";
import { withCoordinator } from "../../../client/connect.ts";
import { provideArtifacts, uploadMissing } from "../../../client/upload.ts";
import type { PlanDocument } from "../../../plan/schema/document.ts";
import { type OpenedClusterBackup, openClusterBackup } from "../../../shared/backup/file.ts";
import { readPassphrase } from "../../../shared/coordinator-home/backup-file.ts";
import { ENCRYPTION_CONFIG } from "../../../shared/encryption.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import { note } from "../../../shared/terminal.ts";
import { formatDuration, timestampOf } from "../../../shared/words.ts";
import { blobMessage } from "../../../supply/downloads/local-files.ts";
import { type LoadedPlan, readPlanFrom } from "../../../supply/plan-files/read-plan.ts";
import { readSources, sourcesOver } from "../../../supply/plan-files/sources.ts";
import { ensureAgents } from "../../install/ensure.ts";
import { report } from "../../output/problems.ts";
import { startAndFollow } from "../../runs/follow.ts";
import type { ApplyFlags } from "../apply/apply.ts";
import { fillRegistry, sendBundles, withBundles } from "../apply/bundles.ts";
import { applyOptionsOf } from "../apply/diff.ts";
import { measured, measuredArchive } from "../cluster/etcd.ts";
import { locateBackup, type SourceFlags } from "./source.ts";

export interface RestoreFlags extends ApplyFlags, SourceFlags {
  readonly confirm?: string;
  readonly overlay?: string[];
  readonly printPlan?: boolean;
  readonly printKeys?: boolean;
  readonly passphraseFile?: string;
  readonly etcdArchive?: string;
}

/** `kkctl restore`: opens a backup on this machine, and applies a plan whose first control plane starts from it. */
export async function restore(source: string, planPath: string | undefined, flags: RestoreFlags): Promise<void> {
  const passphrase = await readPassphrase(flags.passphraseFile);
  const folder = await mkdtemp(join(tmpdir(), "kkctl-restore-")).catch(noScratch);
  try {
    const file = await locateBackup(source, flags, join(folder, "backup"));
    const backup = await openClusterBackup(file, passphrase, join(folder, "opened")).catch(noScratch);
    const { takenUnixMs, node } = backup.header;
    const age = formatDuration(Date.now() - Number(takenUnixMs));
    note(`The backup was taken on ${node} at ${timestampOf(takenUnixMs)}, ${age} ago.`);
    if (flags.printKeys) return printKeys(backup, flags);
    const document: unknown = JSON.parse(backup.plan.document);
    const text = stringify(document, { aliasDuplicateObjects: false });
    if (flags.printPlan) return report(flags, { text, json: { plan: document, taken: timestampOf(takenUnixMs) } });

    const overlays = flags.overlay ?? [];
    const sources = await (planPath
      ? readSources([planPath, ...overlays])
      : sourcesOver("the backup's plan", text, overlays));
    // KubeKey's files are read as they were for the cluster that is restored.
    const { metadata, spec } = document as PlanDocument;
    const applied = async (): Promise<Map<string, typeof spec>> => new Map([[metadata.name, spec]]);
    const loaded = await withBundles(await readPlanFrom(sources, { applied }), flags);
    requireConfirmed(loaded.plan.name, flags);
    await start(loaded, backup, flags);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

function printKeys({ header }: OpenedClusterBackup, flags: RestoreFlags): void {
  const file = header.pki[basename(ENCRYPTION_CONFIG)];
  if (!file) {
    const message = "the backup has no keys for Secrets, as it was made before they were encrypted";
    throw new KkError({ code: "not-found", message, remedy: "Give a later backup." });
  }
  const text = Buffer.from(file).toString();
  report(flags, { text, json: { keys: text, taken: timestampOf(header.takenUnixMs) } });
}

function noScratch(cause: unknown): never {
  if (cause instanceof KkError) throw cause;
  const message = `cannot unpack the backup in ${tmpdir()}: ${messageOf(cause)}`;
  throw new KkError(
    { code: "disk-failed", message, remedy: "Point TMPDIR at a folder that has room for it." },
    { cause },
  );
}

function requireConfirmed(name: string, { confirm }: RestoreFlags): void {
  if (confirm === name) return;
  throw new KkError({
    code: "change-refused",
    message: "a restore loses every change to the cluster since the backup, so it needs the plan's name",
    remedy: `Make sure that the old control planes never come back, then add --confirm ${name}`,
  });
}

async function start(loaded: LoadedPlan, opened: OpenedClusterBackup, flags: RestoreFlags): Promise<void> {
  const snapshot = await measured("the snapshot", opened.openSnapshot, "Check that TMPDIR has room.");
  const release = await measuredArchive(flags.etcdArchive);
  await withCoordinator(flags, async (client) => {
    const arches = await ensureAgents(client, loaded, flags);
    await provideArtifacts(client, loaded, arches.values(), { note });
    await uploadMissing(client, release ? [snapshot, release] : [snapshot]);
    const options = applyOptionsOf(flags);
    const input = await sendBundles(client, loaded, [...new Set(arches.values())]);
    if (!(await fillRegistry(client, { ...loaded, input }, options, flags))) return;
    const blobs = { snapshot: blobMessage(snapshot), release: release && blobMessage(release) };
    const backup = { ...blobs, pki: opened.header.pki, plan: opened.plan };
    await startAndFollow(
      client,
      { case: "restore", value: { plan: input, options, prepareSite: true, backup } },
      flags,
    );
  });
}
