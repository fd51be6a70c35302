import { readFile } from "node:fs/promises";
import { memoised } from "../../shared/collections.ts";
import { messageOf, toKkError } from "../../shared/errors.ts";
import type { Blob } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { archOf } from "../../shared/values/arch.ts";
import { formatVersion, type Version } from "../../shared/values/version.ts";
import { runSandboxed } from "../artifacts/sandbox.ts";
import { type Artifact, isPlaceholder } from "../compile/artifact.ts";
import { pinProblems } from "../plan/pins.ts";
import type { Plan } from "../plan/plan.ts";
import type { OperationContext } from "./operation.ts";

const LIST_TIMEOUT_MS = 60_000;

/** By a binary's digest, for each source of downloads, so that a coordinator runs each kubeadm once. */
const lists = new WeakMap<OperationContext["artifacts"], Map<string, ImageRef[]>>();

/** kubeadm's own image list, if the nodes need a kubeadm that this machine can run. Otherwise the table serves. */
export async function kubeadmImagesOf(
  plan: Plan,
  { published, blobs }: { published: readonly Artifact[]; blobs: ReadonlyMap<string, Blob> },
  context: OperationContext,
): Promise<ImageRef[] | undefined> {
  const { kubernetes } = plan.spec;
  const { artifacts, signal } = context;
  if (!kubernetes) return undefined;
  // Earlier bundles may have brought the kubeadm of other releases, which the plan's pins do not cover.
  const ending = `/${formatVersion(kubernetes.version)}/bin/${process.platform}/${archOf(process.arch)}/kubeadm`;
  const [key, blob] = [...blobs].find(([name]) => name.endsWith(ending)) ?? [];
  if (!key || !blob) return undefined;
  if (!isPlaceholder(key, blob) && pinProblems(plan, key, blob.digest, "").length > 0) return undefined;
  const artifact = published.find((candidate) => candidate.key === key);
  const known = memoised(lists, artifacts, () => new Map<string, ImageRef[]>());
  if (known.has(blob.digest)) return known.get(blob.digest);
  try {
    // Fetched now and not later, so that the first apply and the second use one list.
    const path = await (artifact ? artifacts.fetch(artifact, blob, plan, signal) : artifacts.cached(blob));
    if (path !== undefined) known.set(blob.digest, await listKubeadmImages(path, kubernetes.version, signal));
    return known.get(blob.digest);
  } catch (caught) {
    signal.throwIfAborted();
    if (toKkError(caught).code === "digest-mismatch") throw caught;
    context.note(`using the built-in image list, as kubeadm gave none: ${messageOf(caught).split("\n")[0]}`);
    return undefined;
  }
}

export async function listKubeadmImages(binary: string, version: Version, signal: AbortSignal): Promise<ImageRef[]> {
  const args = ["config", "images", "list", `--kubernetes-version=${formatVersion(version)}`];
  const job = { name: "kubeadm", program: [await readFile(binary)], args, timeoutMs: LIST_TIMEOUT_MS, signal };
  const { stdout, failure } = await runSandboxed(job);
  if (failure !== undefined) throw new Error(failure);
  const lines = stdout.split("\n").filter(Boolean);
  if (!lines.some((line) => line.includes("/pause:"))) throw new Error("its output names no pause image");
  return lines.map(parseImageRef);
}
