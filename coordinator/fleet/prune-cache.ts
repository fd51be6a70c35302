import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { pruneUnused } from "../../shared/blobs/prune.ts";
import { blobsIn } from "../compile/graph/builder.ts";
import type { PlanStore } from "../store/plan-store.ts";
import { RecordLost } from "../store/seal.ts";

/** What kkctl sent for a revision that is still kept cannot be downloaded again, so it stays however old it is. */
export async function pruneCache(cache: BlobStore, plans: PlanStore): Promise<void> {
  const keep: string[] = [];
  for (const record of await plans.list()) {
    for (const { number } of record.revisions) {
      try {
        for (const { digest } of blobsIn((await plans.load(record, number)).input)) keep.push(digest);
      } catch (caught) {
        // A revision that is lost can never be applied again, and must not keep the cache from being pruned.
        if (!(caught instanceof RecordLost)) throw caught;
      }
    }
  }
  await pruneUnused(cache, keep);
}
