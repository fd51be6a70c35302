#!/usr/bin/env bash
# hold-lock.sh FILE COMMAND...   Holds a lock on FILE until standard input closes, then runs COMMAND.
set -eu
exec 9>>"$1"
shift
flock --nonblock 9 || { echo waiting && flock 9; }
echo held
trap '' PIPE # the owner may be dead by now, and COMMAND must still finish
cat >/dev/null
exec "$@"
