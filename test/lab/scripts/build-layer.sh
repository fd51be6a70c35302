#!/usr/bin/env bash
# build-layer.sh BASE WORK COMMANDS   Runs COMMANDS on an overlay of BASE. Needs its own mount and PID namespaces.
# Their changes end up in WORK/upper, and what they write to /out in WORK/out.
set -euo pipefail
base=$1 work=$2 root=$2/root
mkdir -p "$work"/{upper,work,root,out}
mount -t overlay overlay -o "lowerdir=$base,upperdir=$work/upper,workdir=$work/work" "$root"
mkdir "$root/out"
mount --bind "$work/out" "$root/out"
mount -t proc -o ro proc "$root/proc"
for scratch in tmp run var/lib/apt/lists var/cache/apt; do mount -t tmpfs tmpfs "$root/$scratch"; done
for file in hosts resolv.conf; do # reach Debian the way the machine does
  touch "$root/etc/$file" && mount --bind -o ro "/etc/$file" "$root/etc/$file"
done
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
DEBIAN_FRONTEND=noninteractive LC_ALL=C HOME=/root TMPDIR=/tmp PATH=/usr/sbin:/usr/bin \
  chroot "$root" bash -euo pipefail -c "apt-get -o Acquire::Check-Valid-Until=false update; $3"
umount "$root/out"
rm -d "$root/out" "$root/usr/sbin/policy-rc.d"
