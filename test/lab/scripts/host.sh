#!/usr/bin/env bash
# The namespace work behind a lab. LAB is its folder, whose name is also its network namespace's.
#
#   host.sh network LAB          make the lab's network
#   host.sh start LAB HOST OCTET LAYERS   boot HOST at 10.99.0.OCTET; prints its launcher's process id
#   host.sh stop LAB HOST        cut HOST's power
#   host.sh destroy LAB          remove the hosts, the network and the folder
set -euo pipefail
action=$1 lab=$2 host=${3:-}
net=$(basename "$lab")
dir=$lab/hosts/$host host_net=$net.$host

# address NAMESPACE DEVICE OCTET. The MAC address is fixed, so that neighbours' caches survive a power cycle.
address() {
  ip -n "$1" -batch - <<BATCH
link set lo up
link set $2 address 02:99:00:00:00:$(printf %02x "$3") up
addr add 10.99.0.$3/24 dev $2
BATCH
  [[ ! -e /proc/net/if_inet6 ]] || ip -n "$1" addr add "fd00:99::$3/64" dev "$2" nodad || true
}

network() {
  mkdir -p "$lab/hosts"
  ip netns add "$net"
  ip -n "$net" link add br0 type bridge
  address "$net" br0 1
}

# Hosts live below the caller's cgroup in each hierarchy, so the caller's limits still hold.
own_cgroups() {
  local controllers path
  if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
    sed -n 's|^0::|/sys/fs/cgroup|p' /proc/self/cgroup
    return
  fi
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    [[ ! -d /sys/fs/cgroup/${controllers:-unified} ]] || echo "/sys/fs/cgroup/${controllers:-unified}$path"
  done </proc/self/cgroup
}

start() {
  local octet=$1 layers=$2
  mkdir -p "$dir"/{upper,work,root,containerd,docker,kubelet}
  ip netns add "$host_net"
  ip -n "$net" link add "v$octet" master br0 up type veth peer name eth0 netns "$host_net"
  address "$host_net" eth0 "$octet"
  ip -n "$host_net" route add default via 10.99.0.1 # kubeadm wants one; it leads nowhere
  own_cgroups | sed "s|/*\$|/$host_net|" >"$dir/cgroups"
  setsid nsenter --net="/run/netns/$host_net" bash "$0" launch "$lab" "$host" "$layers" \
    >"$dir/console.log" 2>&1 </dev/null &
  echo $!
}

launch() {
  local group
  while read -r group; do
    mkdir -p "$group"
    if [[ $group == /sys/fs/cgroup/cpuset/* ]]; then
      cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
      cat "$group/../cpuset.mems" >"$group/cpuset.mems"
    fi
    echo $$ >"$group/cgroup.procs"
  done <"$dir/cgroups"
  exec unshare --mount --uts --ipc --pid --cgroup --fork --kill-child \
    bash "$(dirname "$0")/boot.sh" "$dir" "$1"
}

# On cgroup v1, a process that runc had frozen does not die of its SIGKILL until it is thawed.
thaw() {
  local group
  while read -r group; do
    [[ ! -d $group || $group != */freezer/* ]] ||
      find "$group" -name freezer.state -exec sh -c 'for state; do echo THAWED >"$state"; done' sh {} +
  done <"$dir/cgroups"
}

# Only the lab puts processes in its namespaces, so membership identifies them where a stored id could be stale.
empty_namespace() {
  local pids
  [[ -e /run/netns/$1 ]] || return 0
  for _ in $(seq 600); do
    pids=$(ip netns pids "$1" 2>/dev/null) || true
    [[ $pids ]] || return 0
    kill -KILL $pids 2>/dev/null || true
    thaw 2>/dev/null || true
    sleep 0.05
  done
  echo "processes in $1 do not end: $pids" >&2
  return 1
}

remove_cgroups() {
  local group
  thaw
  while read -r group; do
    [[ ! -d $group ]] || find "$group" -depth -type d -exec rmdir {} + || return 1
  done <"$dir/cgroups"
}

stop() {
  empty_namespace "$host_net"
  if [[ -f $dir/cgroups ]]; then # they stay busy until the host's last container is gone
    for _ in $(seq 600); do remove_cgroups 2>/dev/null && break || sleep 0.05; done
    remove_cgroups
  fi
  if [[ -e /run/netns/$host_net ]]; then
    ip -n "$host_net" link del eth0 2>/dev/null || true
    ip netns del "$host_net"
  fi
}

destroy() {
  local stopping=() pid
  empty_namespace "$net"
  for dir in "$lab"/hosts/*/; do
    [[ -d $dir ]] || continue
    host_net=$net.$(basename "$dir")
    stop &
    stopping+=($!)
  done
  for pid in "${stopping[@]}"; do wait "$pid"; done
  [[ ! -e /run/netns/$net ]] || ip netns del "$net"
  rm -rf --one-file-system "$lab" "$lab.lock"
}

case $action in
  network | start | launch | stop | destroy) "$action" "${@:4}" ;;
  *) echo "unknown action: $action" >&2 && exit 2 ;;
esac
