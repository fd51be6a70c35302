import type { NodeStore } from "../engine/task-scope.ts";
import { isSensitiveFile } from "./records.ts";

const DIGESTS = /sha256:[0-9a-f]{64}/g;

/**
 * Once no revert can need them, removes the secrets that have left the ledger: the journal's copies of steps and files,
 * tasks' outputs, and the blobs that only those name. Blobs that `inUse` names stay.
 */
export async function forgetSpentSecrets({ journal, blobs }: NodeStore, inUse = ""): Promise<void> {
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
