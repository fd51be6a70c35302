import { link, mkdir, readdir, readFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { put, run } from "../shell.ts";
import { bare, VERSIONS } from "../versions.ts";
import { helmPath, kubernetesBinaries, NODE_PROGRAMS, sha256 } from "./binaries.ts";
import { toolsTree } from "./debian.ts";
import { dockerVersion, type RuntimeVariant, rootLayers, runtimeVersions } from "./rootfs.ts";
import { cached } from "./store.ts";

const released = (repository: string, version: string): string =>
  `github.com/${repository}/releases/download/${version}`;

async function archive(path: string, from: string, members: string[], extra: string[] = []): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const flags = ["--create", "--use-compress-program=gzip -1", "--owner=0", "--group=0", ...extra];
  await run(["tar", ...flags, "--file", path, "--directory", from, ...members]);
}

async function writeChecksum(file: string, checksumFile: string): Promise<void> {
  await put(checksumFile, `${sha256(await readFile(file))}  ${basename(file)}\n`);
}

/** containerd, runc and the CNI plugins of a variant, as their publishers lay them out. */
async function runtimeReleases(variant: RuntimeVariant): Promise<string> {
  const [layer = ""] = await rootLayers(variant);
  const versions = await runtimeVersions(variant);
  const { containerd, runc, cniPlugins } = versions;
  return cached(`releases-${variant}`, [versions, basename(layer)], async (dir) => {
    const programs = (await readdir(join(layer, "usr/bin"))).filter((name) => /^(containerd|ctr$)/.test(name));
    // Debian has one build, which stands for both of upstream's.
    for (const build of ["containerd", "containerd-static"]) {
      const file = join(
        dir,
        released("containerd/containerd", containerd),
        `${build}-${bare(containerd)}-linux-amd64.tar.gz`,
      );
      await archive(file, join(layer, "usr/bin"), programs, ["--transform=s|^|bin/|"]);
      await writeChecksum(file, `${file}.sha256sum`);
    }
    const plugins = join(
      dir,
      released("containernetworking/plugins", cniPlugins),
      `cni-plugins-linux-amd64-${cniPlugins}.tgz`,
    );
    await archive(plugins, join(layer, "usr/lib/cni"), ["."]);
    await writeChecksum(plugins, `${plugins}.sha256`);
    const runcFile = join(dir, released("opencontainers/runc", runc), "runc.amd64");
    await put(runcFile, await readFile(join(layer, "usr/sbin/runc")));
    await writeChecksum(runcFile, join(dirname(runcFile), "runc.sha256sum"));
  });
}

/** Debian's Docker, as Docker lays out its own archive. Docker has no checksum file, so this one is the site's. */
async function dockerRelease(): Promise<string> {
  const [layer = ""] = await rootLayers("docker");
  const version = bare(await dockerVersion());
  return cached("releases-docker", [basename(layer)], async (dir) => {
    const file = join(dir, `download.docker.com/linux/static/stable/x86_64/docker-${version}.tgz`);
    const programs = [
      ...["containerd", "containerd-shim-runc-v2", "ctr", "docker", "docker-init"].map((name) => `bin/${name}`),
      ...["docker-proxy", "dockerd", "runc"].map((name) => `sbin/${name}`),
    ];
    await archive(file, join(layer, "usr"), programs, ["--dereference", "--transform=s|^s\\?bin/|docker/|"]);
    await writeChecksum(file, `${file}.sha256`);
  });
}

async function toolReleases(): Promise<string> {
  const tools = await toolsTree();
  const { etcd, helm, oldHelm } = VERSIONS;
  const helms = { [helm]: await helmPath(4), [oldHelm]: await helmPath(3) };
  return cached("releases-tools", [etcd, helm, oldHelm], async (dir) => {
    for (const [version, binary] of Object.entries(helms)) {
      const file = join(dir, `get.helm.sh/helm-${version}-linux-amd64.tar.gz`);
      await archive(file, dirname(binary), ["helm"], ["--transform=s|^|linux-amd64/|"]);
      await writeChecksum(file, `${file}.sha256sum`);
    }
    const name = `etcd-${etcd}-linux-amd64`;
    const file = join(dir, released("etcd-io/etcd", etcd), `${name}.tar.gz`);
    await archive(file, join(tools, "usr/bin"), ["etcd", "etcdctl", "etcdutl"], [`--transform=s|^|${name}/|`]);
    await writeChecksum(file, join(dirname(file), "SHA256SUMS"));
  });
}

/**
 * A folder of `<publisher host>/<upstream path>` for a plan's `downloads`, with these Kubernetes versions.
 * Its files are hard links into the cache: copy one before changing it.
 */
export async function downloadsFolder(kubernetes: string[] = [VERSIONS.kubernetes]): Promise<string> {
  const releases = [
    await runtimeReleases("containerd"),
    await runtimeReleases("containerd-1.7"),
    await toolReleases(),
    await dockerRelease(),
  ];
  const versions = [...new Set(kubernetes.map(bare))].sort();
  return cached("downloads", [releases.map((folder) => basename(folder)), versions], async (dir) => {
    await run(["cp", "--archive", "--link", ...releases.map((folder) => `${folder}/.`), dir]);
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
