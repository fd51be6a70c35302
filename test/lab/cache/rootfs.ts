import { rename, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { run, script } from "../shell.ts";
import { mmdebstrap } from "./debian.ts";
import { cached } from "./store.ts";

export const BASE_PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps,kmod,ca-certificates,curl";

// These would reach for the machine's kernel, disks or console, or start work of their own.
const MASKED_UNITS = `systemd-binfmt.service proc-sys-fs-binfmt_misc.automount systemd-modules-load.service
  systemd-pstore.service systemd-random-seed.service console-getty.service getty@.service getty-static.service
  sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount
  dev-hugepages.mount apt-daily.timer apt-daily-upgrade.timer fstrim.timer dpkg-db-backup.timer`.split(/\s+/);

export const APT_INSTALL = "apt-get install --yes --no-install-recommends";

/** Offers another release's packages as `NAME/SUITE`. Debian's testing may be mirrored with a lapsed date. */
export const addSuite = (suite: string): string => `
  sed -n '1s/trixie/${suite}/p' /etc/apt/sources.list >/etc/apt/sources.list.d/${suite}.list
  echo 'APT::Default-Release "trixie";' >/etc/apt/apt.conf.d/${suite}
  apt-get -o Acquire::Check-Valid-Until=false update`;

const installFrom = (suite: string, packages: string[]): string => `${addSuite(suite)}
  ${APT_INSTALL} ${packages.map((name) => `${name}/${suite}`).join(" ")}
  rm /etc/apt/sources.list.d/${suite}.list /etc/apt/apt.conf.d/${suite}`;

export const RUNTIME_PACKAGES = ["containerd", "runc", "containernetworking-plugins"];
const NETWORK_TOOLS = `${APT_INSTALL} iptables conntrack socat`;

/** What each kind of host has beyond the base system. */
const VARIANTS = {
  bare: undefined,
  containerd: `${NETWORK_TOOLS} ${installFrom("forky", RUNTIME_PACKAGES)}`,
  "containerd-1.7": `${NETWORK_TOOLS} ${RUNTIME_PACKAGES.join(" ")}`,
  "containerd-1.6": `${NETWORK_TOOLS} runc containernetworking-plugins ${installFrom("bookworm", ["containerd"])}`,
  docker: `${NETWORK_TOOLS} docker.io docker-cli containernetworking-plugins`,
  dnf: `${APT_INSTALL} dnf rpm`,
};

export type Variant = keyof typeof VARIANTS;
export const VARIANT_NAMES = Object.keys(VARIANTS) as Variant[];

function baseSystem(): Promise<string> {
  const args = [
    "--variant=apt",
    `--include=${BASE_PACKAGES}`,
    "--dpkgopt=force-unsafe-io",
    `--customize-hook=chroot "$1" systemctl --quiet mask ${MASKED_UNITS.join(" ")}`,
    '--customize-hook=rm -f "$1"/etc/hostname "$1"/etc/ssh/ssh_host_*',
    "trixie",
  ];
  return cached("debian-13", args, (dir) => mmdebstrap([...args, dir]));
}

/** Runs shell commands on a copy of the base system with apt ready, and keeps what they changed or left in /out. */
export async function buildOnBase(name: string, commands: string, keep: "upper" | "out"): Promise<string> {
  const base = await baseSystem();
  return cached(name, [basename(base), commands, keep], async (dir) => {
    const work = `${dir}.work`;
    await run(["unshare", "--mount", "--pid", "--fork", "bash", script("build-layer.sh"), base, work, commands]);
    await rm(dir, { recursive: true });
    await rename(join(work, keep), dir);
  });
}

/** The overlay layers of a host's root, topmost first. */
export async function rootLayers(variant: Variant, packages: string[] = []): Promise<string[]> {
  const more = packages.length > 0 && `${APT_INSTALL} ${packages.join(" ")}`;
  const commands = [VARIANTS[variant], more].filter(Boolean).join("\n");
  const name = ["layer", variant, ...packages].join("-");
  const base = await baseSystem();
  return commands ? [await buildOnBase(name, commands, "upper"), base] : [base];
}

export type RuntimeVariant = Extract<Variant, `containerd${string}`>;

/** The versions that a variant really has. Those of `containerd` come from Debian's testing, and change with it. */
export async function runtimeVersions(
  variant: RuntimeVariant = "containerd",
): Promise<Record<"containerd" | "runc" | "cniPlugins", string>> {
  const [containerd = "", runc = "", cniPlugins = ""] = await Promise.all(
    RUNTIME_PACKAGES.map((name) => versionIn(variant, name)),
  );
  return { containerd, runc, cniPlugins };
}

export const dockerVersion = (): Promise<string> => versionIn("docker", "docker.io");

async function versionIn(variant: Variant, name: string): Promise<string> {
  const [layer] = await rootLayers(variant);
  const query = ["--show", `--showformat=\${source:Upstream-Version}`, name];
  const version = await run(["dpkg-query", `--admindir=${layer}/var/lib/dpkg`, ...query]);
  return `v${/^\d+\.\d+\.\d+/.exec(version)?.[0]}`;
}
