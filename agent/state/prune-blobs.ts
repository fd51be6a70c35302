import type { Ledger } from "./ledger.ts";
import { pruneAttributes, pruneKeptCopies, type Storage } from "./saved-files.ts";

const KEPT_UNUSED_MS = 72 * 3600_000;

/** Removes blobs and copies of replaced files that have lain unused, except the originals that a release restores. */
export async function pruneBlobs({ host, blobs }: Storage, ledger: Ledger): Promise<void> {
  const saved = ledger.entries().flatMap(({ files }) => files);
  const keep = saved.flatMap((file) => (file.was === "file" ? [file.digest] : []));
  await blobs.prune({ keep, unusedForMs: KEPT_UNUSED_MS });
  await pruneAttributes(host, ledger, KEPT_UNUSED_MS);
  await pruneKeptCopies(host);
}
