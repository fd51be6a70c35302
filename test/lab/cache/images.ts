import { copyFile, mkdir, readdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { type StoredImage, storeImage } from "../oci.ts";
import { put, run } from "../shell.ts";
import { bare, ETCD_TAG, VERSIONS } from "../versions.ts";
import { corednsPath, kubernetesBinaries } from "./binaries.ts";
import { toolsTree } from "./debian.ts";
import { cached } from "./store.ts";

/** A workload for tests, with a shell, httpd, wget and nslookup. */
export const BUSYBOX_IMAGE = "docker.io/library/busybox:stable";

export interface CachedImage extends StoredImage {
  /** The full upstream name, such as registry.k8s.io/pause:3.10. */
  source: string;
  folder: string;
}

interface ImageRecipe {
  /** Files of this machine, by their path in the image. */
  copies?: Record<string, string>;
  /** Programs and plugin folders of the tools tree, which come with the libraries they load. */
  tools?: string[];
  scripts?: Record<string, string>;
  links?: Record<string, string>;
  config?: { Entrypoint?: string[]; Cmd?: string[] };
}

const LOADER = "/lib64/ld-linux-x86-64.so.2";

async function copyTools(paths: string[], tree: string): Promise<void> {
  const tools = await toolsTree();
  const files = new Set([LOADER]); // position-independent programs need it even when they are static
  for (const path of paths) {
    const members = path.endsWith("/") ? (await readdir(join(tools, path))).map((name) => path + name) : [path];
    for (const member of members) {
      const isStatic = basename(member) === "busybox" || basename(member) === "catatonit";
      const libraries = isStatic ? "" : await run(["chroot", tools, LOADER, "--list", member]);
      for (const file of [member, ...(libraries.match(/\/\S+/g) ?? [])]) files.add(file);
    }
  }
  for (const file of files) await put(join(tree, file), await readFile(join(tools, file)), 0o755);
}

async function image(source: string, recipe: ImageRecipe): Promise<CachedImage> {
  const { copies = {}, tools = [], scripts = {}, links = {}, config } = recipe;
  const name = `image-${basename(source).replace(":", "-")}`;
  const folder = await cached(name, [recipe, basename(await toolsTree())], async (dir) => {
    const tree = join(dir, "tree");
    for (const path of ["usr/local/bin", "tmp", "run", "etc"]) await mkdir(join(tree, path), { recursive: true });
    await copyTools(tools, tree);
    for (const [path, file] of Object.entries(copies)) await copyFile(file, join(tree, path));
    for (const [path, text] of Object.entries(scripts)) await put(join(tree, path), text, 0o755);
    for (const [path, target] of Object.entries(links)) {
      await mkdir(dirname(join(tree, path)), { recursive: true });
      await symlink(target, join(tree, path));
    }
    await run(["chmod", "1777", join(tree, "tmp")]);
    await run(["tar", "--create", "--file", `${tree}.tar`, "--directory", tree, "."]);
    const stored = await storeImage(dir, await readFile(`${tree}.tar`), "amd64", config);
    await writeFile(join(dir, "image.json"), JSON.stringify(stored));
    for (const path of [tree, `${tree}.tar`]) await rm(path, { recursive: true });
  });
  return { source, folder, ...(JSON.parse(await readFile(join(folder, "image.json"), "utf8")) as StoredImage) };
}

export async function busyboxImage(): Promise<CachedImage> {
  const busybox = "/usr/bin/busybox";
  const applets = (await run([join(await toolsTree(), busybox), "--list"])).split("\n");
  const paths = ["/bin/sh", ...applets.map((applet) => `/usr/local/bin/${applet}`)];
  const links = Object.fromEntries(paths.map((path) => [path, busybox]));
  return image(BUSYBOX_IMAGE, { tools: [busybox], links, config: { Cmd: ["sh"] } });
}

export function pauseImage(source: string): Promise<CachedImage> {
  return image(source, {
    tools: ["/usr/bin/catatonit", "/usr/bin/dash"],
    // `kubeadm upgrade` runs it with -v and waits for it to exit.
    scripts: { "/pause": '#!/usr/bin/dash\n[ "$1" = -v ] || exec catatonit -P\n' },
    config: { Entrypoint: ["/pause"] },
  });
}

async function componentImage(source: string, binaries: string): Promise<CachedImage> {
  const [name = ""] = basename(source).split(":");
  const copies = { [`/usr/local/bin/${name}`]: join(binaries, name) };
  if (name === "pause") return pauseImage(source);
  if (name === "etcd") {
    return image(`registry.k8s.io/etcd:${ETCD_TAG}`, {
      tools: ["/usr/bin/etcd", "/usr/bin/etcdctl", "/usr/bin/etcdutl"],
    });
  }
  if (name === "coredns") {
    const recipe = { copies: { "/coredns": await corednsPath() }, config: { Entrypoint: ["/coredns"] } };
    return image(`registry.k8s.io/coredns/coredns:${VERSIONS.coredns}`, recipe);
  }
  if (name !== "kube-proxy") return image(source, { copies });
  const commands = ["iptables", "ip6tables"].flatMap((tool) => [tool, `${tool}-save`, `${tool}-restore`]);
  return image(source, {
    copies,
    tools: ["/usr/sbin/xtables-nft-multi", "/usr/lib/x86_64-linux-gnu/xtables/"],
    links: Object.fromEntries(commands.map((command) => [`/usr/sbin/${command}`, "xtables-nft-multi"])),
  });
}

/** The images that kubeadm asks for, except that etcd and CoreDNS carry the tags of the versions at hand. */
export async function kubernetesImages(version: string): Promise<CachedImage[]> {
  const binaries = await kubernetesBinaries(version);
  const list = await cached(`image-list-${bare(version)}`, basename(binaries), async (dir) => {
    const args = ["config", "images", "list", "--kubernetes-version", `v${bare(version)}`];
    await writeFile(join(dir, "list"), await run([join(binaries, "kubeadm"), ...args]));
  });
  const images = [];
  for (const source of (await readFile(join(list, "list"), "utf8")).split("\n")) {
    images.push(await componentImage(source, binaries));
  }
  return images;
}
