import { readFile } from "node:fs/promises";
import { type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { formatVersion, type Version } from "../../shared/values/version.ts";
import { runSandboxed } from "../sandbox.ts";

const LIST_TIMEOUT_MS = 60_000;

/** Runs kubeadm in a sandbox to list the images of a Kubernetes version. */
export async function listKubeadmImages(binary: string, version: Version, signal: AbortSignal): Promise<ImageRef[]> {
  const args = ["config", "images", "list", `--kubernetes-version=${formatVersion(version)}`];
  const job = { name: "kubeadm", program: [await readFile(binary)], args, timeoutMs: LIST_TIMEOUT_MS, signal };
  const { stdout, failure } = await runSandboxed(job);
  if (failure !== undefined) throw new Error(failure);
  const lines = stdout.split("\n").filter(Boolean);
  if (!lines.some((line) => line.includes("/pause:"))) throw new Error("its output names no pause image");
  return lines.map(parseImageRef);
}
