#!/usr/bin/env bash
# `npm test`. The cluster suite mostly waits for Kubernetes, so it runs beside the others.
set -uo pipefail
if (($# > 0)); then
  exec vitest run --project 'unit*' --project integration --project hosts --project cluster "$@"
fi
log=$(mktemp)
trap 'rm -f "$log"' EXIT
vitest run --project cluster >"$log" 2>&1 &
cluster=$!
vitest run --project 'unit*' --project integration --project hosts
status=$?
wait "$cluster" || status=$?
cat "$log"
exit "$status"
