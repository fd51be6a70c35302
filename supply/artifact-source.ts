import type { ResolvedAddons } from "../compile/addons/planned.ts";
import type { Artifact } from "../compile/core/artifact.ts";
import type { Plan } from "../plan/plan.ts";
import type { Blob } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { PlanInput } from "../shared/gen/kkctl/v1/coordinator_pb.ts";

export interface ArtifactSource {
  /** The published digest, without fetching the content. */
  resolve(artifact: Artifact, plan: Plan, signal: AbortSignal): Promise<Blob>;
  /** The content's path, if it is in the cache. */
  cached(blob: Blob): Promise<string | undefined>;
  /** Puts the content in the cache unless it is there, and gives its path. */
  fetch(artifact: Artifact, blob: Blob, plan: Plan, signal: AbortSignal): Promise<string>;
  /** Puts the add-ons' charts in the cache, and finds their images. Helm comes from `helm`, if that is given. */
  addons(
    plan: Plan,
    provided: PlanInput["provided"],
    signal: AbortSignal,
    helm?: Pick<ArtifactSource, "resolve" | "fetch">,
  ): Promise<ResolvedAddons>;
  /** The published digest if it was ever resolved. It uses no network. */
  remembered(artifact: Artifact, plan: Plan): Promise<string | undefined>;
  /** Those of the digests whose content is not in the cache. */
  missing(digests: Iterable<string>): Promise<string[]>;
}
