import pLimit from "p-limit";
import { candidatesOf } from "../compile/core/artifact.ts";
import { keptReleases, planArtifacts } from "../compile/preview/fresh-host.ts";
import { type LocalBlob, toChunks } from "../shared/blobs/chunks.ts";
import { KkError } from "../shared/errors.ts";
import type { CoordinatorService } from "../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Client } from "../shared/grpc/client.ts";
import { ARCHES, type Arch } from "../shared/values/arch.ts";
import { localAddonFiles } from "../supply/charts/local-files.ts";
import { artifactInFolder, blobMessage, localFile, versionsInFolder } from "../supply/downloads/local-files.ts";
import { resolvePlanPath } from "../supply/plan-files/files.ts";
import type { LoadedPlan } from "../supply/plan-files/read-plan.ts";
import { scriptFiles } from "../supply/plan-files/script-files.ts";
import { counted, Meter } from "../supply/progress.ts";

export type ArtifactClient = Pick<Client<typeof CoordinatorService>, "findMissingArtifacts" | "putArtifact">;

export interface UploadOptions {
  readonly signal?: AbortSignal;
  readonly note?: (line: string) => void;
}

const PARALLEL_UPLOADS = 2;

/** Uploads the blobs that the coordinator lacks. */
export async function uploadMissing(
  client: ArtifactClient,
  blobs: readonly LocalBlob[],
  { signal, note }: UploadOptions = {},
): Promise<void> {
  const byDigest = new Map(blobs.map((blob) => [blob.digest, blob]));
  if (byDigest.size === 0) return;
  const { digests } = await client.findMissingArtifacts({ digests: [...byDigest.keys()] }, { signal });
  const missing = digests.flatMap((digest) => byDigest.get(digest) ?? []);
  if (missing.length > 0)
    note?.(`sending ${missing.length === 1 ? "1 file" : `${missing.length} files`} to the coordinator`);
  if (missing.length === 0) return;
  const meter = new Meter();
  const send = (blob: LocalBlob): Promise<void> =>
    meter.track(`sending ${blob.name}`, blob.size, (onBytes) =>
      upload(client, { ...blob, open: () => counted(blob.open(), onBytes) }, signal),
    );
  const limit = pLimit(PARALLEL_UPLOADS);
  await limit.map(missing, send).finally(limit.clearQueue);
}

/** Uploads the plan's local files that nodes of these architectures need, and lists them in `input.provided`. */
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
  for (const [index, { source }] of plan.spec.files.entries()) {
    if (source !== undefined) found.set(`files/${index}`, await localFile(resolvePlanPath(folder, source)));
  }
  for (const [key, blob] of await scriptFiles(plan, folder)) found.set(key, blob);
  for (const [key, blob] of await localAddonFiles({ plan, folder })) found.set(key, blob);
  for (const [key, blob] of found) input.provided[key] = blobMessage(blob);
  return [...found.values()];
}

async function upload(client: ArtifactClient, blob: LocalBlob, signal: AbortSignal | undefined): Promise<void> {
  try {
    await client.putArtifact(toChunks(blob.digest, blob.open()), { signal });
  } catch (cause) {
    if (!(cause instanceof KkError)) throw cause;
    if (cause.code !== "digest-mismatch") {
      throw new KkError(
        cause.problems.map((found) => ({
          ...found,
          message: `the coordinator did not take ${blob.name}: ${found.message}`,
        })),
        { cause },
      );
    }
    const message = `${blob.name} does not match its checksum: ${cause.message}`;
    throw new KkError({ code: "input-unreadable", message, remedy: "Fetch a whole copy and try again." }, { cause });
  }
}
