import { createHash } from "node:crypto";
import { copyFile, mkdir, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { findOnPath, put, run } from "../shell.ts";
import { bare, VERSIONS } from "../versions.ts";
import { cached } from "./store.ts";

export const NODE_PROGRAMS = ["kubeadm", "kubelet", "kubectl"];
const IMAGE_PROGRAMS = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];

export const sha256 = (content: Uint8Array): string => createHash("sha256").update(content).digest("hex");

async function get(url: string): Promise<Buffer> {
  const response = await fetch(url).catch((cause: unknown) => {
    throw new Error(`Cannot reach ${url}. With micromamba on PATH the lab uses conda-forge instead.`, { cause });
  });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return Buffer.from(await response.arrayBuffer());
}

/** Saves `url` if it matches the checksum published at `url` + `checksumSuffix`. */
export async function download(url: string, checksumSuffix: string, path: string): Promise<void> {
  const [published] = (await get(url + checksumSuffix)).toString().trim().split(/\s/);
  const content = await get(url);
  if (sha256(content) !== published) throw new Error(`${url} does not match its published checksum`);
  await put(path, content, 0o755);
}

interface Source {
  programs: string[];
  conda: string[];
  upstream(dir: string): Promise<void>;
}

/** A folder holding the programs, from conda-forge if micromamba is on PATH, else from their publisher. */
function programFolder(name: string, { programs, conda, upstream }: Source): Promise<string> {
  return cached(name, programs, async (dir) => {
    if (!findOnPath("micromamba")) return upstream(dir);
    const prefix = join(dir, "conda");
    const channel = ["--override-channels", "--channel", "conda-forge"];
    await run(["micromamba", "create", "--yes", "--quiet", "--no-deps", "--prefix", prefix, ...channel, ...conda]);
    for (const program of programs) await copyFile(join(prefix, "bin", program), join(dir, program));
    await rm(prefix, { recursive: true });
  });
}

function fromKubernetes(name: string, version: string, programs: string[], parts: string[]): Promise<string> {
  const release = `https://dl.k8s.io/release/v${bare(version)}/bin/linux/amd64`;
  return programFolder(`${name}-${bare(version)}`, {
    programs,
    conda: parts.map((part) => `kubernetes-${part}==${bare(version)}`),
    upstream: async (dir) => {
      for (const program of programs) await download(`${release}/${program}`, ".sha256", join(dir, program));
    },
  });
}

/** The folder with kubeadm, kubelet, kubectl, kube-proxy and the control plane. */
export function kubernetesBinaries(version: string = VERSIONS.kubernetes): Promise<string> {
  return fromKubernetes("kubernetes", version, [...NODE_PROGRAMS, ...IMAGE_PROGRAMS], ["server", "node", "client"]);
}

export async function kubeadmPath(version: string): Promise<string> {
  const isWhole = [VERSIONS.kubernetes, VERSIONS.previousKubernetes].some((whole) => bare(whole) === bare(version));
  const dir = isWhole ? kubernetesBinaries(version) : fromKubernetes("kubeadm", version, ["kubeadm"], ["node"]);
  return join(await dir, "kubeadm");
}

async function fromArchive(name: string, conda: string, url: string, suffix: string, member: string): Promise<string> {
  const dir = await programFolder(conda.replace("==", "-"), {
    programs: [name],
    conda: [conda],
    upstream: async (dir) => {
      const work = join(dir, "work");
      await mkdir(work);
      await download(url, suffix, join(work, "archive"));
      await run(["tar", "--extract", "--no-same-owner", "--file", "archive", member], { cwd: work });
      await rename(join(work, member), join(dir, name));
      await rm(work, { recursive: true });
    },
  });
  return join(dir, name);
}

export function helmPath(major: 3 | 4 = 4): Promise<string> {
  const version = major === 4 ? VERSIONS.helm : VERSIONS.oldHelm;
  const url = `https://get.helm.sh/helm-${version}-linux-amd64.tar.gz`;
  return fromArchive("helm", `kubernetes-helm==${bare(version)}`, url, ".sha256sum", "linux-amd64/helm");
}

export function corednsPath(): Promise<string> {
  const version = bare(VERSIONS.coredns);
  const url = `https://github.com/coredns/coredns/releases/download/v${version}/coredns_${version}_linux_amd64.tgz`;
  return fromArchive("coredns", `coredns==${version}`, url, ".sha256", "coredns");
}

/** The one on PATH, else conda-forge's. */
export async function grpcurlPath(): Promise<string> {
  const upstream = (): Promise<void> => Promise.reject(new Error("Put grpcurl or micromamba on PATH."));
  const fetch = (): Promise<string> =>
    programFolder("grpcurl", { programs: ["grpcurl"], conda: ["grpcurl"], upstream });
  return findOnPath("grpcurl") ?? join(await fetch(), "grpcurl");
}

/** SeaweedFS's program: the one on PATH, else conda-forge's. */
export async function weedPath(): Promise<string> {
  const upstream = (): Promise<void> => Promise.reject(new Error("Put SeaweedFS's weed or micromamba on PATH."));
  const source = { programs: ["weed"], conda: ["seaweedfs==4.18"], upstream };
  return findOnPath("weed") ?? join(await programFolder("seaweedfs-4.18", source), "weed");
}
