import type { ResolvedAddons } from "../compile/core/addon.ts";
import type { Plan } from "../compile/core/plan.ts";
import type { BlobStore } from "../shared/blobs/blob-store.ts";
import type { PlanInput } from "../shared/gen/kkctl/v1/coordinator_pb.ts";
import { proxyFromEnvironment } from "../shared/http/proxy.ts";
import { resolveAddons } from "./charts/resolve.ts";
import { createDownloadSource, type DownloadSource, type SourceOptions } from "./downloads/source.ts";

/** All that a coordinator fetches for a plan: published files, and the add-ons' charts and manifests. */
export interface ArtifactSource extends DownloadSource {
  /** Puts the add-ons' charts in the cache, and finds their images. Helm comes from `helm`, if that is given. */
  addons(
    plan: Plan,
    provided: PlanInput["provided"],
    signal: AbortSignal,
    helm?: Pick<DownloadSource, "resolve" | "fetch">,
  ): Promise<ResolvedAddons>;
}

export function createArtifactSource(store: BlobStore, options: SourceOptions = {}): ArtifactSource {
  const { proxy = proxyFromEnvironment() } = options;
  const downloads = createDownloadSource(store, { ...options, proxy });
  return {
    ...downloads,
    addons: async (plan, provided, signal, helm = downloads) =>
      (await resolveAddons(plan, { store, artifacts: helm, provided, proxy, signal })).addons,
  };
}
