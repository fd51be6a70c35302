import { createReadStream } from "node:fs";
import { readFile, symlink } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { sha256 } from "../lab/cache/binaries.ts";
import { put } from "../lab/shell.ts";
import { bare } from "../lab/versions.ts";
import { DOWNLOADS, OLD } from "../upstream/kubekey-cluster.ts";
import { upstreamPath } from "../upstream/location.ts";

const downloadOf = (project) => DOWNLOADS.find((key) => key.includes(`/${project}/`));
const releaseIn = (key) => bare(basename(dirname(key)));

/** Asks the program itself. KubeKey's names are fixed, and kkctl refuses a file that is not the release in its name. */
async function trueRelease(host, project, unpack) {
  const input = createReadStream(upstreamPath(downloadOf(project)));
  const ask = `${unpack} >/run/asked; chmod +x /run/asked; /run/asked --version; rm /run/asked`;
  return /\d+\.\d+\.\d+/.exec(await host.output(ask, { input }))[0];
}

/** A plan's downloads folder that has KubeKey's own files and no others, and the releases to ask it for. */
export async function sameDownloads(lab, host) {
  const folder = await lab.tempDir("downloads");
  const releases = {
    containerd: await trueRelease(host, "containerd", "tar --extract --gzip --to-stdout bin/containerd"),
    runc: await trueRelease(host, "runc", "cat"),
    plugins: releaseIn(downloadOf("plugins")),
    "cri-tools": bare(OLD).replace(/\d+$/, "0"), // kkctl takes the crictl of its Kubernetes' series
  };
  for (const key of DOWNLOADS) {
    const [, release] = Object.entries(releases).find(([project]) => key === downloadOf(project)) ?? [];
    const path = join(folder, release ? key.replaceAll(releaseIn(key), release) : key);
    const checksum = `${sha256(await readFile(upstreamPath(key)))}  ${basename(path)}\n`;
    // Each publisher has one of these two names for it.
    for (const file of [`${path}.sha256`, path.replace(/(\.amd64)?$/, ".sha256sum")]) await put(file, checksum);
    await symlink(upstreamPath(key), path);
  }
  return { folder, ...releases };
}
