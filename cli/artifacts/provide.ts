import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { candidatesOf, keptReleases, planArtifacts } from "../../coordinator/compile/index.ts";
import type { Measured } from "../../shared/blobs/digest.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { type Blob, BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { blobFolder, kkctlHome } from "../../shared/home.ts";
import { ARCHES, type Arch } from "../../shared/values/arch.ts";
import { localAddonFiles } from "../addons/local-files.ts";
import { type LoadedPlan, resolvePlanPath } from "../plan/index.ts";
import { artifactInFolder, localFile, versionsInFolder } from "./local-files.ts";
import { type ArtifactClient, type LocalBlob, type UploadOptions, uploadMissing } from "./upload.ts";

/** Gives the coordinator what only this machine can read, for nodes of these processors. */
export async function provideArtifacts(
  client: ArtifactClient,
  loaded: LoadedPlan,
  arches: Iterable<Arch>,
  options: UploadOptions = {},
): Promise<void> {
  await uploadMissing(client, await listArtifacts(loaded, arches), options);
}

/**
 * Lists the plan's local files in `input.provided` and sends nothing, which is enough for a diff. What the downloads
 * folder lacks is passed over: the coordinator reports it if a node turns out to need it.
 */
export async function listArtifacts(
  { plan, input, folder }: LoadedPlan,
  arches: Iterable<Arch> = ARCHES,
): Promise<LocalBlob[]> {
  const found = new Map<string, LocalBlob>();
  const downloads = plan.spec.downloads.folder;
  if (downloads !== undefined) {
    const root = resolvePlanPath(folder, downloads);
    for (const arch of new Set(arches)) {
      const planned = planArtifacts(plan, arch);
      const kept = await keptReleases(plan, arch, (key) => versionsInFolder(root, key));
      for (const artifact of [...planned, ...kept].flatMap(candidatesOf)) {
        const blob = await artifactInFolder(root, artifact, plan);
        if (blob) found.set(artifact.key, blob);
      }
    }
  }
  const memo = new DigestMemo(join(blobFolder(kkctlHome()), "digests"));
  for (const [index, { source }] of plan.spec.files.entries()) {
    if (source !== undefined) found.set(`files/${index}`, await localFile(resolvePlanPath(folder, source), memo));
  }
  for (const [key, blob] of await localAddonFiles({ plan, folder })) found.set(key, blob);
  for (const [key, blob] of found) input.provided[key] = blobMessage(blob);
  return [...found.values()];
}

export function blobMessage({ digest, size }: Measured): Blob {
  return create(BlobSchema, { digest, size: BigInt(size) });
}
