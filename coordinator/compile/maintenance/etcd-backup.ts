import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { etcdAccess, runsEtcd } from "../etcd/placement.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";
import { step } from "../steps.ts";
import type { Surveyed, Target } from "../target.ts";
import type { Job } from "./timer.ts";

// etcd's JSON gateway serves the same stream as `etcdctl snapshot save`, and a stacked member's host has no etcdctl.
const SCRIPT = String.raw`#!/bin/sh
# Managed by kkctl. Saves a snapshot of etcd, and keeps the newest ones.
set -eu
folder=$1 keep=$2 url=$3 ca=$4 cert=$5 key=$6
umask 077
mkdir -p "$folder"
exec 9>"$folder/.lock"
flock 9
partial=$folder/.partial
trap 'rm -f "$partial"' EXIT

call() { curl -sSfg --noproxy '*' --connect-timeout 10 --cacert "$ca" --cert "$cert" --key "$key" "$@"; }
# Each line is padded. Some releases of the Rust coreutils take padding only at the end, and need a run for each line.
decode() {
  if printf 'YQ==\nYg==\n' | base64 -d >/dev/null 2>&1; then base64 -d; else xargs -n1 sh -c 'echo "$0" | base64 -d'; fi
}
# A member that is cut off from the others would give old data.
call "$url/health" >/dev/null
call -d '{}' "$url/v3/maintenance/snapshot" | sed -n 's/.*"blob":"\([^"]*\)".*/\1/p' | decode >"$partial"

# A whole snapshot ends with its own SHA-256.
if [ "$(head -c -32 "$partial" | sha256sum | cut -c1-64)" != "$(tail -c 32 "$partial" | od -An -vtx1 | tr -d ' \n')" ]; then
  echo "the snapshot from $url is incomplete" >&2
  exit 1
fi
name=etcd-$(date -u +%Y%m%dT%H%M%SZ).db
sync "$partial"
mv "$partial" "$folder/$name"
sync "$folder"
echo "saved $folder/$name"
cd "$folder"
printf '%s\n' etcd-*T*Z.db | sort -r | tail -n +$((keep + 1)) | xargs -r rm --
`;

export function backupJob(target: Target): Job {
  const { plan, node } = target;
  const { folder, keep } = kubernetesOf(plan).etcd.backup;
  const { url, caFile, certFile, keyFile } = etcdAccess(target, node);
  return {
    name: "etcd-backup",
    description: "Save a snapshot of etcd",
    script: SCRIPT,
    args: [folder, String(keep), url, caFile, certFile, keyFile],
    source: plan.locate("kubernetes", "etcd", "backup"),
  };
}

/** For `--purge`. Only the files that the script names go, as the folder may hold others. */
export function snapshotRemovalSteps({ plan, node }: Surveyed): Step[] {
  if (!plan.spec.kubernetes || !runsEtcd(plan, node)) return [];
  const { folder } = plan.spec.kubernetes.etcd.backup;
  const argv = ["find", folder, "-maxdepth", "1", "-type", "f", "-name", "etcd-*T*Z.db", "-delete"];
  const value = {
    name: "remove the snapshots of etcd",
    argv,
    unless: ["test", "!", "-d", folder],
    timeoutSeconds: 300,
  };
  return [step("etcd:snapshots", { case: "command", value })];
}
