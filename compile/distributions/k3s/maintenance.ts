import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import { K3S_AGENT_UNIT, K3S_BINARY, K3S_DATA, K3S_SERVER_UNIT } from "../../../shared/k3s.ts";
import { apiServerPort } from "../../cluster/endpoint.ts";
import type { TimerJob } from "../../cluster/maintenance.ts";
import type { Target } from "../../core/target.ts";

const BACKUP = `#!/bin/sh
# Managed by kkctl. Saves a snapshot of etcd, and keeps the newest ones.
set -eu
folder=$1 keep=$2
shift 2
umask 077
mkdir -p "$folder"
${K3S_BINARY} etcd-snapshot save --name kkctl --etcd-snapshot-dir "$folder" "$@"
${K3S_BINARY} etcd-snapshot prune --name kkctl --etcd-snapshot-dir "$folder" --snapshot-retention "$keep" "$@"
`;

const RENEWAL = `#!/bin/sh
# Managed by kkctl. Renews the node's certificates if they are older than the given minutes, or at once for "now".
set -eu
age=$1 role=$2
witness=${K3S_DATA}/server/tls/serving-kube-apiserver.crt
[ "$role" = server ] || witness=${K3S_DATA}/agent/client-kubelet.crt
[ "$age" = now ] || [ -n "$(find "$witness" -mmin "+$age")" ] || { echo "no certificate is due"; exit 0; }

if [ "$role" = server ]; then
  # etcd stops with the server. One whose own API is down has no quorum to keep, and tomorrow's timer tries again.
  [ "$age" = now ] || ${K3S_BINARY} kubectl get nodes --selector node-role.kubernetes.io/etcd --no-headers |
    awk '$2 !~ /^Ready/ { down++ } END { exit (down && NR - 1 - down <= NR / 2) }' ||
    { echo "etcd would have no quorum while this server restarts" >&2; exit 1; }
  trap 'systemctl start --no-block ${K3S_SERVER_UNIT}' EXIT
  systemctl stop ${K3S_SERVER_UNIT}
  ${K3S_BINARY} certificate rotate
  systemctl start ${K3S_SERVER_UNIT}
else
  # An agent asks for new certificates whenever it starts.
  systemctl restart ${K3S_AGENT_UNIT}
fi
[ -n "$(find "$witness" -mmin -30)" ] || { echo "$witness was not renewed" >&2; exit 1; }
echo "the certificates are renewed"
`;

const CERTIFICATE_LIFE_SECONDS = 365 * 86_400;

export function backupJob({ plan }: Target): TimerJob {
  const { folder, keep } = kubernetesOf(plan).etcd.backup;
  const port = apiServerPort(plan);
  return {
    name: "etcd-backup",
    description: "Save a snapshot of etcd",
    script: BACKUP,
    // Releases before April 2024 lack the flag, so it is given only where it is needed.
    args: [folder, String(keep), ...(port === 6443 ? [] : [`--etcd-server=https://127.0.0.1:${port}`])],
    source: plan.locate("kubernetes", "etcd", "backup"),
  };
}

export function renewalJob({ plan, node }: Target, when: "now" | "when due"): TimerJob {
  const minutes = Math.max(
    0,
    Math.floor((CERTIFICATE_LIFE_SECONDS - kubernetesOf(plan).certificates.renewBefore) / 60),
  );
  return {
    name: "renew-certificates",
    description: "Renew k3s certificates ahead of their expiry",
    script: RENEWAL,
    args: [when === "now" ? when : String(minutes), isControlPlane(node) ? "server" : "agent"],
    source: plan.locate("kubernetes", "certificates"),
  };
}
