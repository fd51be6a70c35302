#!/bin/sh
# Runs the agent on the runtime that came with it.
release=/opt/kkctl/current
trial=/run/kk-agent-trial
# An upgrade gets one start. Unless it has become `current` by the next, the old release is back.
if [ "${1:-}" = serve ] && [ -L "$trial" ]; then
  release=$(readlink "$trial")
  rm -f "$trial"
fi
release=$(readlink -f "$release")
exec "$release/node" "$release/kk-agent.mjs" "$@"
