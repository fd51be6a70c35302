// What virtual hosts have beyond the layers of the others: a kernel, and for arm64 a whole system.
import { join } from "node:path";
import { run } from "../shell.ts";
import { unpack } from "./debian.ts";
import { APT_INSTALL, BASE_PACKAGES, buildOnBase, rootLayers, type Variant } from "./rootfs.ts";
import { cached } from "./store.ts";

export type Arch = "amd64" | "arm64";

const HARDWARE_PACKAGES = ["udev", "e2fsprogs", "fdisk", "apparmor"];

/** Debian's cloud kernel with its modules, and the least initramfs that mounts the disk. Nothing of `arch` is run. */
const kernelRecipe = (arch: Arch): string => `
  ${APT_INSTALL} cpio xz-utils
  dpkg --add-architecture ${arch} && apt-get update
  cd /tmp
  image=$(apt-cache depends linux-image-cloud-${arch}:${arch} | awk '/Depends: linux-image/ { print $2 }')
  apt-get download "$image" busybox-static:${arch}
  dpkg-deb --extract linux-image*.deb image && dpkg-deb --extract busybox*.deb busybox
  mkdir -p /out/layer/{boot,usr/lib} initrd/{dev,root}
  mv image/boot/vmlinuz-* /out/kernel && mv image/usr/lib/modules /out/layer/usr/lib/
  mv image/boot/config-* /out/layer/boot/
  version=$(ls /out/layer/usr/lib/modules)
  depmod --basedir /out/layer/usr "$version"
  cp busybox/usr/bin/busybox initrd/
  echo '#!/busybox sh' >initrd/init
  for module in $(modprobe -d /out/layer/usr -S "$version" --show-depends --all virtio_pci virtio_blk crc32c ext4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    xzcat "$module" >"initrd/$(basename "$module" .xz)"
    echo "insmod /$(basename "$module" .xz)" >>initrd/init
  done
  echo 'mount -t devtmpfs dev /dev
    until [ -e /dev/vda1 ]; do sleep 0.1; done
    mount -t ext4 -o ro /dev/vda1 /root && mount --move /dev /root/dev && exec switch_root /root /sbin/init' >>initrd/init
  sed -i '1a /busybox mkdir /bin /proc; /busybox mount -t proc proc /proc; /busybox --install /bin; umount /proc' initrd/init
  chmod +x initrd/init
  cd initrd && find . | cpio --quiet --create --format=newc >/out/initrd`;

export async function kernelOf(arch: Arch): Promise<Record<"kernel" | "initrd" | "layer", string>> {
  const dir = await buildOnBase(`kernel-${arch}`, kernelRecipe(arch), "out");
  return { kernel: join(dir, "kernel"), initrd: join(dir, "initrd"), layer: join(dir, "layer") };
}

const ARM64_PACKAGES = `${BASE_PACKAGES},udev,e2fsprogs,apt,base-files,base-passwd,bash,coreutils,dash,diffutils,dpkg,findutils,grep,gzip,hostname,libc-bin,mawk,nodejs,sed,tar,util-linux`;

/** No arm64 program can run here, so this does what the packages' own scripts would, as far as a boot needs. */
const ARM64_SET_UP = `
  cp usr/share/base-passwd/passwd.master etc/passwd && cp usr/share/base-passwd/group.master etc/group
  cp usr/share/libc-bin/nsswitch.conf etc/
  sed 's/^UsePAM yes/UsePAM no/' usr/share/openssh/sshd_config >etc/ssh/sshd_config
  mkdir -p var/lib/dpkg && touch var/lib/dpkg/status
  ln -s mawk usr/bin/awk && rm etc/apt/apt.conf.d/70debconf
  for unit in systemd-firstboot.service serial-getty@.service; do ln -s /dev/null etc/systemd/system/$unit; done`;

const ARM64 = ["--architectures=arm64", "--skip=check/qemu"];

function arm64System(): Promise<string> {
  return cached("debian-13-arm64", [ARM64_PACKAGES, ARM64_SET_UP], async (dir) => {
    await unpack("trixie", ARM64_PACKAGES.split(","), dir, ARM64);
    await run(["bash", "-euc", ARM64_SET_UP], { cwd: dir });
  });
}

/** Debian's Node.js for arm64, which needs the libraries that the lab's arm64 hosts have. */
export const arm64NodePath = async (): Promise<string> => join(await arm64System(), "usr/bin/node");

/** The overlay layers of a virtual host's root, topmost first. */
export async function virtualLayers(arch: Arch, variant: Variant, packages: string[] = []): Promise<string[]> {
  const system =
    arch === "arm64" ? [await arm64System()] : await rootLayers(variant, [...HARDWARE_PACKAGES, ...packages]);
  return [(await kernelOf(arch)).layer, ...system];
}
