#!/bin/sh
# Runs the program that it is named after, from a bundle, an archive or a package, on the Node.js beside it.
set -eu
self=$(readlink -f "$0")
here=$(dirname "$self")
case $(uname -m) in
  x86_64) tools=$here/amd64 ;;
  aarch64) tools=$here/arm64 ;;
  *) tools=$here/$(uname -m) ;;
esac
if [ ! -x "$tools/node" ]; then
  echo "kkctl: $tools/node is missing. Export for this machine's architecture, or unpack the bundle's base first." >&2
  exit 1
fi
# For the embedded coordinator. An agent has none, and what it runs must not find this Node.js.
[ ! -x "$tools/nats-server" ] || PATH=$tools:$PATH
exec "$tools/node" "$here/dist/${self##*/}.mjs" "$@"
