import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { type Descriptor, hexOf, type StoredImage } from "../lab/oci.ts";
import { put, run } from "../lab/shell.ts";
import { tempDir } from "./temp-dir.ts";

export type Layout = "v3.1.1" | "v3" | "v4.0.3" | "v4";
export type Files = Record<string, Buffer | string>;
type Image = StoredImage & { folder: string };

/** The first bytes of a program for amd64, and then a text that tells it from others. */
export function programFile(text: string): Buffer {
  const header = Buffer.alloc(20);
  header.write("\x7fELF", "latin1");
  header.writeUInt16LE(0x3e, 18);
  return Buffer.concat([header, Buffer.from(text)]);
}

/** Files in the places of a cluster's binaries. They are of the right kind, and cannot run. */
export function binaryFiles(layout: Layout, kubernetes: string): Files {
  const isV3 = layout.startsWith("v3");
  const paths = [
    ...["kubeadm", "kubelet", "kubectl"].map((name) => `kube/${kubernetes}/amd64/${name}`),
    "etcd/v3.5.13/amd64/etcd-v3.5.13-linux-amd64.tar.gz",
    `helm/v3.14.3/amd64/${isV3 ? "helm" : "helm-v3.14.3-linux-amd64.tar.gz"}`,
    `cni/${isV3 ? "" : "plugins/"}v1.2.0/amd64/cni-plugins-linux-amd64-v1.2.0.tgz`,
    "crictl/v1.29.0/amd64/crictl-v1.29.0-linux-amd64.tar.gz",
    `containerd/${isV3 ? "" : "v"}1.7.13/amd64/containerd-1.7.13-linux-amd64.tar.gz`,
    "runc/v1.1.12/amd64/runc.amd64",
    ...(isV3 ? [] : ["cni/calico/tigera-operator-v3.28.5.tgz"]),
  ];
  return Object.fromEntries(paths.map((path) => [path, path.endsWith("gz") ? gzipSync(path) : programFile(path)]));
}

/** The files in which a release of KubeKey keeps images. Each is given by its full name, and has an index. */
export async function imageFiles(layout: Layout, images: Record<string, Image>): Promise<Files> {
  const files: Files = {};
  const entries: Descriptor[] = [];
  for (const [name, { folder, manifests, blobs }] of Object.entries(images)) {
    const [, repository = "", tag = ""] = /^(.+):([^:]+)$/.exec(name) ?? [];
    const [index, ...children] = manifests as [Descriptor, ...Descriptor[]];
    const copy = async (path: string, blob: Descriptor): Promise<void> => {
      files[`images/${path}`] = await readFile(join(folder, hexOf(blob)));
    };
    if (layout.startsWith("v3")) {
      for (const blob of [...children, ...blobs]) await copy(`blobs/sha256/${hexOf(blob)}`, blob);
      const written = layout === "v3" ? name : name.split("/").slice(1).join(":");
      for (const { platform, ...child } of children) {
        entries.push({
          ...child,
          annotations: { "org.opencontainers.image.ref.name": `${written}-${platform?.architecture}` },
        });
      }
      files["images/index.json"] = JSON.stringify({ schemaVersion: 2, manifests: entries });
      continue;
    }
    for (const blob of blobs) await copy(`blobs/${blob.digest}`, blob);
    for (const child of children) await copy(`${repository}/manifests/${child.digest}`, child);
    await copy(`${repository}/manifests/${layout === "v4" ? index.digest : tag}`, index);
    if (layout === "v4") files[`images/${repository}/manifests/layout`] = JSON.stringify({ [tag]: index.digest });
  }
  return files;
}

/** Packs files with GNU tar, and gives the archive's path. */
export async function packArtifact(files: Files, flags: string[] = ["--gzip"]): Promise<string> {
  const folder = tempDir("artifact");
  for (const [path, content] of Object.entries(files)) await put(join(folder, "files", path), content);
  const artifact = join(folder, "kubekey-artifact.tar.gz");
  await run(["tar", "--create", ...flags, "--file", artifact, "--directory", join(folder, "files"), "."]);
  return artifact;
}
