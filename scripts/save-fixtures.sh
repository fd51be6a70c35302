#!/usr/bin/env bash
# Keeps what this version stores, for later ones to open.
set -euo pipefail
plans=test/fixtures/plans-$(node -p 'require("./package.json").version')
mkdir -p "$plans"
cp examples/*.yaml "$plans"
node dist/kkctl.mjs init >"$plans/starter.yaml"
tsx test/coordinator/make-fixture.ts
tsx test/offline/make-fixture.ts
