import { chmod, copyFile, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { messageOf } from "../../shared/errors.ts";
import type { Blob } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { archOf } from "../../shared/values/arch.ts";
import { formatVersion, type Version } from "../../shared/values/version.ts";
import type { Artifact } from "../compile/artifact.ts";
import type { Plan } from "../plan/plan.ts";
import type { OperationContext } from "./operation.ts";

const LIST_TIMEOUT_MS = 60_000;

/** kubeadm's own image list, if the nodes need a kubeadm that this machine can run. Otherwise the table serves. */
export async function kubeadmImagesOf(
  plan: Plan,
  { published, blobs }: { published: readonly Artifact[]; blobs: ReadonlyMap<string, Blob> },
  context: OperationContext,
): Promise<ImageRef[] | undefined> {
  const { kubernetes } = plan.spec;
  const { artifacts, signal } = context;
  const [key, blob] =
    [...blobs].find(([name]) => name.endsWith(`/${process.platform}/${archOf(process.arch)}/kubeadm`)) ?? [];
  if (!kubernetes || !blob) return undefined;
  const artifact = published.find((candidate) => candidate.key === key);
  try {
    // Fetched now and not later, so that the first apply and the second use one list.
    const path = await (artifact ? artifacts.fetch(artifact, blob, plan, signal) : artifacts.cached(blob));
    return path === undefined ? undefined : await listKubeadmImages(path, kubernetes.version, signal);
  } catch (caught) {
    signal.throwIfAborted();
    context.note(`using the built-in image list, as kubeadm gave none: ${messageOf(caught).split("\n")[0]}`);
    return undefined;
  }
}

export async function listKubeadmImages(binary: string, version: Version, signal: AbortSignal): Promise<ImageRef[]> {
  const folder = await mkdtemp(join(tmpdir(), "kkctl-kubeadm-"));
  try {
    // Files in the cache are not executable.
    const program = join(folder, "kubeadm");
    await copyFile(binary, program);
    await chmod(program, 0o700);
    const args = ["config", "images", "list", `--kubernetes-version=${formatVersion(version)}`];
    const options = { cwd: folder, extendEnv: false, env: {}, timeout: LIST_TIMEOUT_MS, cancelSignal: signal };
    const lines = (await execa(program, args, options)).stdout.split("\n").filter(Boolean);
    if (!lines.some((line) => line.includes("/pause:"))) throw new Error("its output names no pause image");
    return lines.map(parseImageRef);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
