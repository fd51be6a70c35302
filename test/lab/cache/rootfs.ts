import { rename, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { run, script } from "../shell.ts";
import { bare, VERSIONS } from "../versions.ts";
import { mmdebstrap } from "./debian.ts";
import { cached } from "./store.ts";

const BASE_PACKAGES = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps,kmod,ca-certificates,curl";

// These would reach for the machine's kernel, disks or console, or start work of their own.
const MASKED_UNITS = `systemd-binfmt.service proc-sys-fs-binfmt_misc.automount systemd-modules-load.service
  systemd-pstore.service systemd-random-seed.service console-getty.service getty@.service getty-static.service
  sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount
  dev-hugepages.mount apt-daily.timer apt-daily-upgrade.timer fstrim.timer dpkg-db-backup.timer`.split(/\s+/);

export const APT_INSTALL = "apt-get install --yes --no-install-recommends";

const hasVersion = (name: string, version: string): string =>
  `dpkg-query --show --showformat='\${Version}' ${name} | grep '^${bare(version)}[^0-9]'`;

const RUNTIME = "runc containernetworking-plugins iptables conntrack socat";

/** What each kind of host has beyond the base system. */
const VARIANTS = {
  bare: undefined,
  containerd: `${APT_INSTALL} containerd ${RUNTIME}
    ${hasVersion("containerd", VERSIONS.containerd)}
    ${hasVersion("runc", VERSIONS.runc)}
    ${hasVersion("containernetworking-plugins", VERSIONS.cniPlugins)}`,
  "containerd-1.6": `sed -n '1s/trixie/bookworm/p' /etc/apt/sources.list >/etc/apt/sources.list.d/bookworm.list
    apt-get update
    ${APT_INSTALL} ${RUNTIME}
    ${APT_INSTALL} containerd/bookworm
    rm /etc/apt/sources.list.d/bookworm.list
    ${hasVersion("containerd", VERSIONS.oldContainerd)}`,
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
