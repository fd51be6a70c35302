#!/usr/bin/env bash
# Keeps this version's wire contract, and what it stores, for later ones to be tested against.
set -euo pipefail
version=$(node -p 'require("./package.json").version')
contract=proto/released/$version.binpb
if [ -e "$contract" ]; then
  echo "$contract is there, and what a release saved is never rewritten. Raise the version first." >&2
  exit 1
fi
plans=test/fixtures/plans-$version
mkdir -p "$plans"
cp examples/*.yaml "$plans"
node dist/kkctl.mjs init >"$plans/starter.yaml"
tsx test/agent/make-fixture.ts
tsx test/coordinator/make-fixture.ts
tsx test/offline/make-fixture.ts
# This comes last, so that a save which failed can be run again.
buf build --exclude-source-info --output "$contract"
