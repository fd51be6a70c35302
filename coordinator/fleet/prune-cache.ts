import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { blobsIn } from "../compile/graph/builder.ts";
import type { PlanStore } from "../store/plan-store.ts";

const KEPT_UNUSED_MS = 30 * 24 * 3600_000;

/** What kkctl sent for a revision that is still kept cannot be downloaded again, so it stays however old it is. */
export async function pruneCache(cache: BlobStore, plans: PlanStore): Promise<void> {
  const keep: string[] = [];
  for (const record of await plans.list()) {
    for (const { number } of record.revisions) {
      for (const { digest } of blobsIn((await plans.load(record, number)).input)) keep.push(digest);
    }
  }
  await cache.prune({ keep, unusedForMs: KEPT_UNUSED_MS });
}
