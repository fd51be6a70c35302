#!/usr/bin/env bash
# make-disk.sh DIR LAYERS   Writes DIR/disk for a virtual host, from DIR/upper over LAYERS. Needs its own mount namespace.
set -euo pipefail
dir=$1 layers=$2 root=$1/root
mkdir -p "$dir"/{work,root}
mount -t overlay overlay -o "lowerdir=$layers,upperdir=$dir/upper,workdir=$dir/work" "$root"

# The layers are made for hosts that share a kernel. This one loads its own modules, and its dpkg must sync.
rm -f "$root"/etc/systemd/system/systemd-{modules-load,random-seed}.service "$root/etc/dpkg/dpkg.cfg.d/99mmdebstrap"
# AppArmor stays on, but compiling Debian's hundred profiles for desktop programs would hold up the first boot.
[[ ! -d $root/etc/apparmor.d ]] || find "$root/etc/apparmor.d" -maxdepth 1 -type f -delete

# The file is sparse. Its last gibibyte is left free, for a test to add a partition.
truncate --size=17G "$dir/disk.new"
sfdisk --quiet --no-tell-kernel "$dir/disk.new" <<<$'label: gpt\nstart=1MiB, size=16GiB, type=linux'
mke2fs -q -t ext4 -E offset=$((1024 * 1024)),nodiscard,assume_storage_prezeroed=1 -d "$root" "$dir/disk.new" 16G
mv "$dir/disk.new" "$dir/disk"
