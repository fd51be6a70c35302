import { copyFile, mkdir, readdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { type StoredImage, storeImage } from "../oci.ts";
import { put, run } from "../shell.ts";
import { bare, ETCD_TAG, VERSIONS } from "../versions.ts";
import { corednsPath, kubernetesBinaries } from "./binaries.ts";
import { newestEtcdTree, toolsTree } from "./debian.ts";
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
  /** Where those are in the image, if not where Debian has them. */
  toolsFolder?: string;
  /** Upstream builds it from nothing, so it has no /tmp. */
  scratch?: true;
  scripts?: Record<string, string>;
  links?: Record<string, string>;
  config?: { Entrypoint?: string[]; Cmd?: string[] };
}

const LOADER = "/lib64/ld-linux-x86-64.so.2";

async function copyTools({ tools: paths = [], toolsFolder }: ImageRecipe, tools: string, tree: string): Promise<void> {
  const files = new Set([LOADER]); // position-independent programs need it even when they are static
  for (const path of paths) {
    const members = path.endsWith("/") ? (await readdir(join(tools, path))).map((name) => path + name) : [path];
    for (const member of members) {
      const isStatic = basename(member) === "busybox" || basename(member) === "catatonit";
      const libraries = isStatic ? "" : await run(["chroot", tools, LOADER, "--list", member]);
      for (const file of [member, ...(libraries.match(/\/\S+/g) ?? [])]) files.add(file);
    }
  }
  for (const file of files) {
    const path = toolsFolder && paths.includes(file) ? join(toolsFolder, basename(file)) : file;
    await put(join(tree, path), await readFile(join(tools, file)), 0o755);
  }
}

/**
 * An image may lack what upstream's has, but offers no program that upstream's lacks: the product could come to depend
 * on it.
 */
async function image(source: string, recipe: ImageRecipe, from?: string): Promise<CachedImage> {
  const { copies = {}, scripts = {}, links = {}, scratch, config } = recipe;
  const tools = from ?? (await toolsTree());
  const name = `image-${basename(source).replace(":", "-")}`;
  const folder = await cached(name, [recipe, basename(tools)], async (dir) => {
    const tree = join(dir, "tree");
    for (const path of ["usr/local/bin", "run", "etc"]) await mkdir(join(tree, path), { recursive: true });
    await copyTools(recipe, tools, tree);
    for (const [path, file] of Object.entries(copies)) await copyFile(file, join(tree, path));
    for (const [path, text] of Object.entries(scripts)) await put(join(tree, path), text, 0o755);
    for (const [path, target] of Object.entries(links)) {
      await mkdir(dirname(join(tree, path)), { recursive: true });
      await symlink(target, join(tree, path));
    }
    if (!scratch) await run(["mkdir", "--mode=1777", join(tree, "tmp")]);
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
    // Upstream's has no shell, so this one is where nothing would look for it.
    toolsFolder: "/.pause",
    // `kubeadm upgrade` runs it with -v and waits for it to exit.
    scripts: { "/pause": '#!/.pause/dash\n[ "$1" = -v ] || exec /.pause/catatonit -P\n' },
    scratch: true,
    config: { Entrypoint: ["/pause"] },
  });
}

function etcdImage(tag: string, programs: string[], from?: string): Promise<CachedImage> {
  const tools = programs.map((program) => `/usr/bin/${program}`);
  return image(`registry.k8s.io/etcd:${tag}`, { tools, toolsFolder: "/usr/local/bin" }, from);
}

/** From 3.5.23 and 3.6.5, registry.k8s.io has etcd's own images, which are the first with etcdutl. */
export async function newestEtcdImage(): Promise<CachedImage> {
  const tree = await newestEtcdTree();
  const version = /\d+\.\d+\.\d+/.exec(await run(["chroot", tree, "/usr/bin/etcd", "--version"]))?.[0];
  return etcdImage(`${version}-0`, ["etcd", "etcdctl", "etcdutl"], tree);
}

async function componentImage(source: string, binaries: string): Promise<CachedImage> {
  const [name = ""] = basename(source).split(":");
  const copies = { [`/usr/local/bin/${name}`]: join(binaries, name) };
  if (name === "pause") return pauseImage(source);
  if (name === "etcd") return etcdImage(ETCD_TAG, ["etcd", "etcdctl"]);
  if (name === "coredns") {
    return image(`registry.k8s.io/coredns/coredns:${VERSIONS.coredns}`, {
      copies: { "/coredns": await corednsPath() },
      scratch: true,
      config: { Entrypoint: ["/coredns"] },
    });
  }
  if (name !== "kube-proxy") return image(source, { copies });
  const commands = ["iptables", "ip6tables"].flatMap((tool) => [tool, `${tool}-save`, `${tool}-restore`]);
  return image(source, {
    copies,
    tools: ["/usr/sbin/xtables-nft-multi", "/usr/lib/x86_64-linux-gnu/xtables/", "/usr/sbin/nft", "/usr/sbin/ipset"],
    // Upstream's has this from netbase. Without it, ipset takes no entry with a protocol.
    scripts: { "/etc/protocols": "tcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n" },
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
