#!/bin/sh
# Installs and removes kk-agent. It needs root, systemd and coreutils, and no network.
#
#   install-agent.sh survey [FOLDER]          describes this host and changes nothing
#   install-agent.sh install [PORT [FOLDER]]  checks the release beside this script, installs it and enables the service
#   install-agent.sh adopt PORT               enables the agent of the kk-agent package, in place of installing one
#   install-agent.sh try SECONDS              restarts into that release, and back unless it is installed in time
#   install-agent.sh uninstall                removes the agent, its key and its records
#
# FOLDER holds the agent's programs. The default is the one that they are in, else /opt/kkctl.
set -eu
umask 022
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
state=/var/lib/kkctl
trial=/run/kk-agent-trial
unit=/etc/systemd/system/kk-agent.service
installed=$(sed -n 's|^ExecStart=\(/.*/kkctl\)/bin/kk-agent .*|\1|p' "$unit" 2>/dev/null || true)
top=${installed:-/opt/kkctl}

# The folder is deleted with the agent, so its name must show that nothing else lives there.
choose() {
  case $1 in
  "") ;;
  *[!A-Za-z0-9_./-]* | "$state") refuse_folder "$1" ;;
  /*/kkctl) top=$1 ;;
  *) refuse_folder "$1" ;;
  esac
}

refuse_folder() {
  echo "$1 cannot hold the agent: give a folder named kkctl, such as /usr/local/lib/kkctl" >&2
  exit 2
}

packaged() { [ -x /usr/lib/kk-agent/kk-agent ] && [ ! -e "$unit" ]; }

survey() {
  echo "system=$(uname -s)"
  echo "arch=$(uname -m)"
  echo "glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null | cut -d' ' -f2)"
  echo "clock=$(date +%s)"
  echo "machine=$(cat /etc/machine-id /proc/sys/kernel/random/boot_id 2>/dev/null | tr -d '\n')$(uname -n)"
  echo "systemd=$([ -d /run/systemd/system ] && echo yes)"
  echo "packaged=$(packaged && echo yes)"
  echo "releases=$(ls "$top/releases" 2>/dev/null | tr '\n' ' ')"
  echo "run=$(cat /run/kk-agent/live-run 2>/dev/null)"
  echo "certificate=$(sed -n 's/.*"certificatePem":"\([^"]*\)".*/\1/p' "$state/identity/credentials.json" 2>/dev/null |
    sed 's/\\n//g; s/-----[A-Z ]*-----//g')"
  echo "listening=$(listening)"
  echo "folder=$top"
  nearest=$top
  until [ -e "$nearest" ]; do nearest=$(dirname "$nearest"); done
  echo "mount=$(findmnt --noheadings --output TARGET,OPTIONS --target "$nearest" 2>/dev/null | tail -n 1)"
  echo "swappable=$({ swappable "$nearest"; swappable "$(readlink -f "$nearest")"; } | tail -n 1)"
}

# The port that the running agent was given, if it is open.
listening() {
  pid=$(systemctl show --property=MainPID kk-agent.service 2>/dev/null | cut -d= -f2)
  port=$(tr '\0' ' ' 2>/dev/null <"/proc/${pid:-0}/cmdline" | sed -n 's/.* --port \([0-9][0-9]*\).*/\1/p')
  [ -n "$port" ] && grep -qs ":$(printf %04X "$port") [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6 && echo "$port"
}

# The folders on the way to this one in which someone other than root could put programs of their own.
swappable() {
  [ "$1" != / ] || return 0
  case $(stat -L -c '%u %A' "$1") in
  "0 "d????-??-*) ;;
  *) echo "$1" ;;
  esac
  swappable "$(dirname "$1")"
}

stage() {
  source=$(dirname "$(readlink -f "$0")")
  release=$top/releases/$(sha256sum <"$source/SHA256SUMS" | cut -c1-16)
  if [ ! "$source" -ef "$release" ]; then
    mkdir -p "$top/releases"
    rm -rf "$release.new"
    case $source in
    "$top"/*) mv "$source" "$release.new" ;;
    *) cp -R "$source" "$release.new" ;;
    esac
    check "$release.new" || { rm -rf "$release.new"; exit 1; }
    sync "$release.new"/* 2>/dev/null || sync
    rm -rf "$release"
    mv "$release.new" "$release"
  else
    check "$release" || { rm -rf "$release"; exit 1; }
  fi
}

check() {
  (cd "$1" && sha256sum --check --quiet SHA256SUMS >&2) && chmod 755 "$1" "$1/node" || return
  "$1/node" "$1/kk-agent.mjs" --version >/dev/null && return
  echo "the agent does not start on this host: its Node.js exited with $?" >&2
  if grep -qs 1 /sys/fs/selinux/enforce && "$1/node" --jitless "$1/kk-agent.mjs" --version >/dev/null 2>&1; then
    echo "SELinux denies it execmem" >&2
  fi
  return 1
}

# place MODE PATH: replaces a file with standard input, all at once.
place() {
  cat >"$2.new"
  chmod "$1" "$2.new"
  sync "$2.new" 2>/dev/null || sync
  mv -f "$2.new" "$2"
}

activate() {
  mkdir -p "$top/bin"
  sed "s|/opt/kkctl/|$top/|" "$release/kk-agent.sh" | place 755 "$top/bin/kk-agent"
  [ -z "$1" ] || echo "KK_AGENT_PORT=$1" | place 644 "$top/agent.env"
  previous=$(readlink "$top/current" || true)
  ln -sfn "$release" "$top/current.new"
  mv -Tf "$top/current.new" "$top/current"
  sed "s|/opt/kkctl/|$top/|" "$release/kk-agent.service" | place 644 "$unit"
  [ -z "$installed" ] || [ "$installed" -ef "$top" ] || rm -rf --one-file-system "$installed"
  end_trial
  for other in "$top"/releases/*; do
    [ "$other" = "$release" ] || [ "$other" = "$previous" ] || rm -rf "$other"
  done
  if command -v restorecon >/dev/null; then restorecon -R "$top" "$unit" || true; fi
  systemctl daemon-reload
  systemctl --quiet enable kk-agent.service
}

adopt() {
  mkdir -p /etc/default
  others=$(grep -v '^KK_AGENT_PORT=' /etc/default/kk-agent 2>/dev/null || true)
  { [ -z "$others" ] || printf '%s\n' "$others"; echo "KK_AGENT_PORT=$1"; } | place 600 /etc/default/kk-agent
  systemctl --quiet enable kk-agent.service
}

try() {
  end_trial
  systemd-run --quiet --unit=kk-agent-trial --on-active="$1" --timer-property=AccuracySec=1s \
    /bin/sh -c "rm -f $trial; systemctl kill --signal=KILL --kill-who=main kk-agent.service; true"
  ln -s "$release" "$trial"
  systemctl --no-block restart kk-agent.service
}

end_trial() {
  systemctl stop kk-agent-trial.timer 2>/dev/null || true
  rm -f "$trial"
}

uninstall() {
  end_trial
  if [ -e "$unit" ] || packaged; then
    systemctl --quiet disable kk-agent.service
    systemctl stop kk-agent.service
  fi
  rm -f "$unit"
  systemctl daemon-reload
  rm -rf --one-file-system "$state" "$top"
}

case ${1:-} in
survey) choose "${2:-}"; survey ;;
adopt) adopt "$2" ;;
try) stage; try "$2" ;;
install) choose "${3:-}"; stage; activate "${2:-}" ;;
uninstall) uninstall ;;
*) echo "usage: install-agent.sh survey [FOLDER] | install [PORT [FOLDER]] | adopt PORT | try SECONDS | uninstall" >&2; exit 2 ;;
esac
