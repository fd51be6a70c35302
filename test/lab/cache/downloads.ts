import { link, mkdir, readFile, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { put, run } from "../shell.ts";
import { bare, VERSIONS } from "../versions.ts";
import { helmPath, kubernetesBinaries, NODE_PROGRAMS, sha256 } from "./binaries.ts";
import { toolsTree } from "./debian.ts";
import { rootLayers } from "./rootfs.ts";
import { cached } from "./store.ts";

const { containerd, runc, cniPlugins, etcd, helm } = VERSIONS;

/** The releases other than Kubernetes', as their publishers lay them out. */
const RELEASES = {
  containerd: `github.com/containerd/containerd/releases/download/${containerd}/containerd-${bare(containerd)}-linux-amd64.tar.gz`,
  runc: `github.com/opencontainers/runc/releases/download/${runc}/runc.amd64`,
  cniPlugins: `github.com/containernetworking/plugins/releases/download/${cniPlugins}/cni-plugins-linux-amd64-${cniPlugins}.tgz`,
  etcd: `github.com/etcd-io/etcd/releases/download/${etcd}/etcd-${etcd}-linux-amd64.tar.gz`,
  helm: `get.helm.sh/helm-${helm}-linux-amd64.tar.gz`,
};

async function archive(path: string, from: string, members: string[], extra: string[] = []): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const flags = ["--create", "--use-compress-program=gzip -1", "--owner=0", "--group=0", ...extra];
  await run(["tar", ...flags, "--file", path, "--directory", from, ...members]);
}

async function writeChecksum(file: string, checksumFile: string): Promise<void> {
  await put(checksumFile, `${sha256(await readFile(file))}  ${basename(file)}\n`);
}

async function repackedReleases(): Promise<string> {
  const [layer = ""] = await rootLayers("containerd");
  const tools = await toolsTree();
  const helmBinary = await helmPath();
  return cached("releases", [RELEASES, basename(layer)], async (dir) => {
    const at = (name: keyof typeof RELEASES): string => join(dir, RELEASES[name]);
    const programs = ["containerd", "containerd-shim", "containerd-shim-runc-v1", "containerd-shim-runc-v2", "ctr"];
    await archive(at("containerd"), join(layer, "usr/bin"), programs, ["--transform=s|^|bin/|"]);
    await archive(at("cniPlugins"), join(layer, "usr/lib/cni"), ["."]);
    await archive(at("helm"), dirname(helmBinary), ["helm"], ["--transform=s|^|linux-amd64/|"]);
    const etcdFolder = `--transform=s|^|etcd-${etcd}-linux-amd64/|`;
    await archive(at("etcd"), join(tools, "usr/bin"), ["etcd", "etcdctl", "etcdutl"], [etcdFolder]);
    await writeChecksum(at("etcd"), join(dirname(at("etcd")), "SHA256SUMS"));
    await put(at("runc"), await readFile(join(layer, "usr/sbin/runc")));
    await writeChecksum(at("containerd"), `${at("containerd")}.sha256sum`);
    await writeChecksum(at("cniPlugins"), `${at("cniPlugins")}.sha256`);
    await writeChecksum(at("helm"), `${at("helm")}.sha256sum`);
    await writeChecksum(at("runc"), join(dirname(at("runc")), "runc.sha256sum"));
  });
}

/**
 * A folder of `<publisher host>/<upstream path>` for a plan's `downloads`, with these Kubernetes versions.
 * Its files are hard links into the cache: copy one before changing it.
 */
export async function downloadsFolder(kubernetes: string[] = [VERSIONS.kubernetes]): Promise<string> {
  const releases = await repackedReleases();
  const versions = [...new Set(kubernetes.map(bare))].sort();
  return cached("downloads", [basename(releases), versions], async (dir) => {
    await rm(dir, { recursive: true });
    await run(["cp", "--archive", "--link", releases, dir]);
    for (const version of versions) {
      const binaries = await kubernetesBinaries(version);
      const release = join(dir, `dl.k8s.io/release/v${version}/bin/linux/amd64`);
      for (const program of NODE_PROGRAMS) {
        await put(join(release, `${program}.sha256`), sha256(await readFile(join(binaries, program))));
        await link(join(binaries, program), join(release, program));
      }
    }
  });
}
