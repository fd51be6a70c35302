import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { measure } from "../../shared/blobs/digest.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import type { Blob } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Artifact } from "../compile/artifact.ts";
import { distributionOf } from "../compile/distributions.ts";
import type { Target } from "../compile/target.ts";
import type { Plan } from "../plan/plan.ts";
import type { OperationContext } from "./operation.ts";

const HASH_BYTES = 32;

/** A whole snapshot ends with its own SHA-256. k3s looks at that only once it has stopped and set its data aside. */
export async function checkSnapshot(snapshot: Blob, { artifacts }: OperationContext): Promise<void> {
  const path = await artifacts.cached(snapshot);
  // Another replica has it.
  if (path === undefined) return;
  const end = (await stat(path)).size - HASH_BYTES;
  if (end > 0) {
    const { digest } = await measure(createReadStream(path, { end: end - 1 }));
    if (digest === `sha256:${(await buffer(createReadStream(path, { start: end }))).toString("hex")}`) return;
  }
  throw new KkError({
    code: "blob-invalid",
    message: "the file is not a whole snapshot of etcd: it does not end with its own checksum",
    remedy: "Nothing was changed. Copy the file again, or take another snapshot from `kkctl etcd list`.",
  });
}

/** By node, the release archive of etcd that was given, or that the node needs. Each is in the cache afterwards. */
export async function releasesFor(
  plan: Plan,
  targets: readonly Target[],
  given: Blob | undefined,
  context: OperationContext,
): Promise<Map<string, Blob>> {
  const { restoreRelease } = distributionOf(plan);
  if (given && !restoreRelease) {
    const message = "this cluster restores with its own program, and can use no release of etcd";
    throw new KkError({ code: "usage", message, remedy: "Leave out --etcd-archive." });
  }
  const releases = new Map<string, Blob>();
  for (const target of targets) {
    const needed = restoreRelease?.(target);
    const release = given ?? (needed && (await download(needed, plan, context)));
    if (release) releases.set(target.node.name, release);
  }
  return releases;
}

async function download(release: Artifact, plan: Plan, { artifacts, signal }: OperationContext): Promise<Blob> {
  try {
    const blob = await artifacts.resolve(release, plan, signal);
    await artifacts.fetch(release, blob, plan, signal);
    return blob;
  } catch (cause) {
    if (signal.aborted) throw cause;
    const message = `this cluster's etcd image has no etcdutl, and ${messageOf(cause)}`;
    const remedy = `Nothing was changed. Get https://${release.key}, and give it with --etcd-archive.`;
    throw new KkError({ code: "download-failed", message, remedy }, { cause });
  }
}
