import { copyFile, mkdir, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { installTools, isRoot } from "../machine.ts";
import { findOnPath, run } from "../shell.ts";
import { cached } from "./store.ts";

type Suite = "bookworm" | "trixie" | "forky";

const NATS_SUITES = { "2.9": "bookworm", "2.10": "trixie", newest: "forky" } as const;
export type NatsSeries = keyof typeof NATS_SUITES;
export const NATS_SERIES = Object.keys(NATS_SUITES) as NatsSeries[];

export async function mmdebstrap(args: string[]): Promise<void> {
  if (isRoot()) await installTools();
  else if (!findOnPath("mmdebstrap")) throw new Error("The lab unpacks Debian's packages with mmdebstrap. Install it.");
  // In a mount namespace of its own, an interrupted build leaves nothing of the machine mounted in the cache.
  const program = isRoot() ? ["unshare", "--mount", "mmdebstrap"] : ["mmdebstrap", "--mode=chrootless"];
  await run([...program, ...args]);
}

/** Unpacks packages and their dependencies. No maintainer script runs, so no service starts. */
export function unpack(suite: Suite, packages: string[], dir: string, options: string[] = []): Promise<void> {
  const lapsed = '--aptopt=Acquire::Check-Valid-Until "false"'; // a mirror of Debian's testing is soon past its date
  return mmdebstrap(["--variant=extract", lapsed, ...options, `--include=${packages.join(",")}`, suite, dir]);
}

/** One program out of the package of the same name. */
async function debianProgram(suite: Suite, path: string): Promise<string> {
  const name = basename(path);
  const dir = await cached(`${name}-${suite}`, path, async (dir) => {
    const tree = join(dir, "tree");
    await unpack(suite, [name], tree);
    await mkdir(join(dir, "bin"));
    await copyFile(join(tree, path), join(dir, "bin", name));
    await rm(tree, { recursive: true });
  });
  return join(dir, "bin", name);
}

/** nats-server, alone in its folder. One of a numbered series on PATH is used in its place. */
export async function natsServerPath(series: NatsSeries = "newest"): Promise<string> {
  const installed = findOnPath("nats-server");
  if (installed && (await run([installed, "--version"])).includes(`v${series}.`)) return installed;
  return debianProgram(NATS_SUITES[series], "usr/sbin/nats-server");
}

/** CNCF distribution 2.8.2. */
export function registryPath(): Promise<string> {
  return debianProgram("bookworm", "usr/bin/docker-registry");
}

function chrootTree(name: string, suite: Suite, packages: string[]): Promise<string> {
  return cached(name, packages, async (dir) => {
    await unpack(suite, packages, dir);
    await run(["ln", "--symbolic", "--force", "usr/lib", "usr/lib64", dir]);
  });
}

const ETCD_PACKAGES = ["etcd-server", "etcd-client"];

/** A tree to chroot into, with nft and the programs that go into images. */
export function toolsTree(): Promise<string> {
  const packages = ["nftables", "iptables", "ipset", ...ETCD_PACKAGES, "catatonit", "busybox-static", "dash"];
  return chrootTree("tools", "trixie", packages);
}

/** The same with the newest etcd that Debian has, whose version moves. */
export function newestEtcdTree(): Promise<string> {
  return chrootTree("etcd-forky", "forky", ETCD_PACKAGES);
}

/** The same with the coreutils in Rust, which Ubuntu has from 25.10. */
export function rustCoreutilsTree(): Promise<string> {
  return chrootTree("rust-coreutils", "trixie", ["rust-coreutils"]);
}

export function promtoolPath(): Promise<string> {
  return debianProgram("trixie", "usr/bin/promtool");
}
