#!/usr/bin/env bash
# Fails if the wire contract breaks that of any release.
set -euo pipefail
for released in proto/released/*.binpb; do
  buf breaking --against "$released"
done
