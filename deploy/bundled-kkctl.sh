#!/bin/sh
# Runs the kkctl that was unpacked from a bundle, on the Node.js and with the nats-server beside it.
set -eu
here=$(dirname "$(readlink -f "$0")")
case $(uname -m) in
  x86_64) tools=$here/amd64 ;;
  aarch64) tools=$here/arm64 ;;
  *) tools=$here/$(uname -m) ;;
esac
if [ ! -x "$tools/node" ]; then
  echo "kkctl: $tools/node is missing. Export for this machine's architecture, or unpack the bundle's base first." >&2
  exit 1
fi
PATH=$tools:$PATH exec "$tools/node" "$here/dist/kkctl.mjs" "$@"
