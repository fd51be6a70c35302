#!/usr/bin/env bash
# boot.sh DIR LAYERS   Process 1 of a host's new namespaces: assembles its root and becomes systemd.
set -euo pipefail
dir=$1 layers=$2 root=$1/root
private=$root/run/lab

mount -t overlay overlay -o "lowerdir=$layers,upperdir=$dir/upper,workdir=$dir/work" "$root"
for data in containerd docker kubelet; do # overlay snapshots cannot sit on an overlay
  mkdir -p "$root/var/lib/$data" && mount --bind "$dir/$data" "$root/var/lib/$data"
done

mount -t tmpfs -o mode=755 tmpfs "$root/dev"
cp -a /dev/{null,zero,full,random,urandom,tty} "$root/dev/"
cp -a /dev/null "$root/dev/console"
cp -a /dev/null "$root/dev/kmsg" # the kubelet opens it
mkdir "$root/dev/pts" "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=0666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
mkdir "$private"

# Only /proc/sys/net belongs to the host. The rest is the machine's, and read-only.
mount -t proc proc "$root/proc"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
for path in sys sysrq-trigger irq bus; do
  [[ -e $root/proc/$path ]] || continue
  mount --rbind "$root/proc/$path" "$root/proc/$path"
  mount -o remount,bind,ro "$root/proc/$path"
done

# shadow PATH: puts standard input, as a private file, in the place of /proc/PATH.
shadow() { cat >"$private/${1##*/}" && mount --bind "$private/${1##*/}" "$root/proc/$1"; }
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
  kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do # the kubelet insists on setting these
  shadow "sys/$key" <"/proc/sys/$key"
done
shadow sys/kernel/random/boot_id </proc/sys/kernel/random/uuid
[[ ! -e /proc/swaps ]] || head -n 1 /proc/swaps | shadow swaps

mount -t sysfs -o ro sysfs "$root/sys"
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
  mount -t cgroup2 cgroup2 "$root/sys/fs/cgroup"
  init_arguments=()
else
  mount -t tmpfs -o mode=755 tmpfs "$root/sys/fs/cgroup"
  while read -r _ path type options _; do
    [[ $path == /sys/fs/cgroup/* && $type == cgroup* ]] || continue
    mkdir "$root$path" && mount -t "$type" -o "$options" "$type" "$root$path"
  done </proc/self/mounts
  init_arguments=(SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 systemd.unified_cgroup_hierarchy=0)
fi

# Every process of the host starts through this: systemd below, and each command that a test runs.
install "$(dirname "$0")/confine.pl" "$private/confine"

cat "$root/etc/hostname" >/proc/sys/kernel/hostname
cd "$root" && mkdir -p .old && pivot_root . .old
export PATH=/usr/sbin:/usr/bin && hash -r
umount -l /.old && rmdir /.old
mount --make-rshared /
touch /run/lab/ready
exec env -i container=lab /run/lab/confine /sbin/init "${init_arguments[@]}"
