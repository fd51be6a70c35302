import { usesHelm } from "../compile/addons/helm.ts";
import { warningsIn } from "../compile/addons/planned.ts";
import type { ResolvedAddons } from "../compile/core/addon.ts";
import { BlobStore } from "../shared/blobs/blob-store.ts";
import type { LocalBlob } from "../shared/blobs/chunks.ts";
import type { Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import { blobFolder, kkctlHome } from "../shared/product.ts";
import { localAddonFiles } from "./charts/local-files.ts";
import { localHelmArtifact } from "./charts/render.ts";
import { obtainArtifact, resolveAddons } from "./charts/resolve.ts";
import { createDownloadSource } from "./downloads/source.ts";
import type { LoadedPlan } from "./plan-files/read-plan.ts";
import type { Session } from "./session.ts";

export interface LocalAddons {
  readonly addons: ResolvedAddons;
  /** What a site with no network needs for them, by key: published charts and manifests, and this machine's Helm. */
  readonly files: ReadonlyMap<string, LocalBlob>;
  readonly warnings: readonly Problem[];
}

/** Fetches and renders the add-ons with no coordinator. The plan must have been read with its files. */
export async function resolveAddonsHere(
  loaded: LoadedPlan,
  { signal, proxy }: Pick<Session, "signal" | "proxy">,
): Promise<LocalAddons> {
  const { plan } = loaded;
  const store = new BlobStore(blobFolder(kkctlHome()));
  const local = await localAddonFiles(loaded);
  for (const { digest, open } of local.values()) if (!(await store.has(digest))) await store.put(digest, open());
  const provided = { ...loaded.input.provided, ...Object.fromEntries(local) };
  const sources = { store, artifacts: createDownloadSource(store, { proxy }), provided, proxy, signal };
  const { addons, published } = await resolveAddons(plan, sources);

  const digests = new Map(published);
  const helm = usesHelm(plan) && (await obtainArtifact(localHelmArtifact(plan), plan, sources));
  if (helm) digests.set(helm.key, helm.digest);
  const files = new Map<string, LocalBlob>();
  for (const [name, digest] of digests) {
    files.set(name, { name, digest, size: (await store.size(digest)) ?? 0, open: () => store.read(digest) });
  }
  return { addons, files, warnings: warningsIn(addons) };
}
