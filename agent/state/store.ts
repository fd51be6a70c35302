import type { Journal } from "./journal.ts";
import type { Ledger } from "./ledger.ts";
import { isSensitiveFile } from "./records.ts";
import { pruneAttributes, pruneKeptCopies, type Storage } from "./saved-files.ts";

const KEPT_UNUSED_MS = 72 * 3600_000;
const DIGESTS = /sha256:[0-9a-f]{64}/g;

/** The node with all that the agent stores on it. */
export interface NodeStore extends Storage {
  readonly journal: Journal;
}

/** Removes blobs and copies of replaced files that have lain unused, except the originals that the ledger needs. */
export async function pruneBlobs({ host, blobs }: Storage, ledger: Ledger): Promise<void> {
  const saved = ledger.entries().flatMap(({ files }) => files);
  const keep = saved.flatMap((file) => (file.was === "file" ? [file.digest] : []));
  await blobs.prune({ keep, unusedForMs: KEPT_UNUSED_MS });
  await pruneAttributes(host, ledger, KEPT_UNUSED_MS);
  await pruneKeptCopies(host);
}

/**
 * Removes the secrets that have left the ledger, once no revert can need them: the journal's copies of steps and files,
 * tasks' outputs, and the blobs that only those name. Blobs that `inUse` names stay.
 */
export async function purgeSpentSecrets({ journal, blobs }: NodeStore, inUse = ""): Promise<void> {
  const { ledger } = journal;
  if (!ledger.spentSecrets || ledger.unconfirmed) return;
  const named = new Set<string>();
  for await (const record of journal.records()) {
    if (record.type === "saved" && record.file.was === "file") named.add(record.file.digest);
    if (record.type === "unused-secrets") for (const digest of record.digests) named.add(digest);
    const steps = record.type === "entry" ? [record.entry?.step, record.previous?.step] : [];
    for (const digest of JSON.stringify(steps.filter(isSensitiveFile)).match(DIGESTS) ?? []) named.add(digest);
  }
  const owned = JSON.stringify(ledger.entries().map(({ step, files }) => [step, files]));
  const needed = new Set((owned + inUse).match(DIGESTS));
  for (const digest of named) if (!needed.has(digest)) await blobs.remove(digest);
  await journal.keepOnlyResults();
}

/** Removes the copies of a plan's files and secrets, after `task` has unmanaged all that the plan had. */
export async function purgePlanHistory({ host, journal, blobs }: NodeStore, task: string): Promise<void> {
  const { ledger } = journal;
  if (ledger.membership !== undefined || ledger.unconfirmed || ledger.entries().length > 0) return;
  await journal.keepOnlyResults(task);
  await pruneAttributes(host, ledger, 0);
  await blobs.prune();
}
