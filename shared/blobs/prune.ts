import { lstat, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import type { BlobStore } from "./blob-store.ts";

const KEPT_UNUSED_MS = 30 * 24 * 3600_000;
/** These gain an entry with every edit. The other memos have one for each release, and spare a site a download. */
const GROWING_FOLDERS = ["digests", "renderings", "helm"];

/** Removes what has lain unused in the cache of kkctl or a coordinator, except these blobs. */
export async function pruneUnused(cache: BlobStore, keep: Iterable<string> = []): Promise<void> {
  await cache.prune({ keep, unusedForMs: KEPT_UNUSED_MS });
  for (const folder of GROWING_FOLDERS.map((name) => join(cache.folder, name))) {
    for (const name of await readdir(folder).catch(() => [])) {
      const info = await lstat(join(folder, name)).catch(() => undefined);
      if (info && Date.now() - info.mtimeMs > KEPT_UNUSED_MS)
        await rm(join(folder, name), { recursive: true, force: true });
    }
  }
}
