#!/usr/bin/env bash
# ssh-run.sh CONFIG WORD...   Runs an argument vector on a virtual host. ssh alone would let a shell split the words.
set -euo pipefail
config=$1
shift
terminal=-T
[[ ! -t 0 ]] || terminal=-t
exec ssh -F "$config" "$terminal" host "exec ${*@Q}"
