import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isCoreNode } from "../../../plan/model/etcd.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { KUBEADM_CONFIG } from "../../../shared/kubeadm.ts";
import { ETCD_FOLDER } from "../../../shared/product.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { bucketSteps, sendCommand } from "../../cluster/backups.ts";
import { apiServerPort } from "../../cluster/endpoint.ts";
import { etcdAccess } from "../../cluster/etcd.ts";
import { maintenanceSteps, type TimerJob } from "../../cluster/maintenance.ts";
import type { RuntimeShell } from "../../core/runtime.ts";
import { addressOf, type Target } from "../../core/target.ts";
import { programPackageSteps } from "../../host/packages.ts";

// etcd's JSON gateway serves the same stream as `etcdctl snapshot save`, and a stacked member's host has no etcdctl.
const BACKUP = String.raw`#!/bin/sh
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

const renewalScript = (shell: RuntimeShell): string => String.raw`#!/bin/sh
# Managed by kkctl. Renews the node's certificates if one expires within the given seconds, or at once for "now".
set -eu
ahead=$1 api=$2
PATH=/usr/local/bin:$PATH
pki=/etc/kubernetes/pki apart=${ETCD_FOLDER}/pki pending=/var/lib/kkctl-renewal-pending
exec 9>/run/kkctl-renewal.lock
flock 9

soon() { ! openssl x509 -noout -checkend "$ahead" >/dev/null; }
due() {
  [ "$ahead" = now ] || [ -e "$pending" ] && return
  for file in "$pki"/apiserver*.crt "$pki"/front-proxy-client.crt "$apart"/*.crt \
    "$pki"/etcd/[hps]*.crt "$apart"/etcd/[hps]*.crt; do
    [ -e "$file" ] && soon <"$file" && return
  done
  for name in admin controller-manager scheduler; do
    file=/etc/kubernetes/$name.conf
    [ -e "$file" ] && sed -n 's/^ *client-certificate-data: //p' "$file" | base64 -d | soon && return
  done
  return 1
}
due || { echo "no certificate is due"; exit 0; }

# Kept until the new certificates are in use, so that a renewal that was cut short is taken up again.
touch "$pending"
for pair in etcd-server:etcd/server etcd-peer:etcd/peer etcd-healthcheck-client:etcd/healthcheck-client \
  apiserver-etcd-client:apiserver-etcd-client; do
  [ ! -e "$apart/$(echo "$pair" | cut -d: -f2).crt" ] ||
    kubeadm certs renew "$(echo "$pair" | cut -d: -f1)" --config ${ETCD_FOLDER}/kubeadm.yaml
done

within() {
  tries=$1 && shift
  until "$@"; do
    [ $((tries -= 1)) -gt 0 ] || { echo "gave up waiting for: $*" >&2; exit 1; }
    sleep 1
  done
}
running() {
${shell.runningContainer}
}
replaced() { new=$(running "$1") && [ -n "$new" ] && [ "$new" != "$2" ]; }
ready() { kubectl --kubeconfig /etc/kubernetes/admin.conf --server "https://$api" get --raw /readyz >/dev/null 2>&1; }
# An API server stops serving at once, but would then wait a minute for its watches to end.
stop() {
  ${shell.kill('"$2"')}
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    [ "$(running "$1")" = "$2" ] || return 0
    sleep 1
  done
  ${shell.kill('"$2"', "KILL")} || true
}
fingerprint() { openssl x509 -noout -sha256 -fingerprint; }

# etcd reads its certificates at each connection. The others must restart.
if [ -n "$api" ]; then
  # An adopted control plane has no such file, and kubeadm then asks the cluster.
  if [ -e ${KUBEADM_CONFIG} ]; then kubeadm certs renew all --config ${KUBEADM_CONFIG}; else kubeadm certs renew all; fi
  # kube-vip holds its lease with admin.conf.
  vip=$([ -z "$(running kube-vip)" ] || echo kube-vip)
  for component in kube-apiserver kube-controller-manager kube-scheduler $vip; do
    old=$(running $component)
    [ -z "$old" ] || stop $component "$old"
    within 400 replaced $component "$old"
    within 300 ready
  done
  served=$(openssl s_client -connect "$api" </dev/null 2>/dev/null | fingerprint)
  [ "$served" = "$(fingerprint <"$pki/apiserver.crt")" ] || { echo "$api serves another certificate" >&2; exit 1; }
fi
rm "$pending"
echo "the certificates are renewed"
`;

export function backupJob(target: Target): TimerJob {
  const { plan, node } = target;
  const { folder, keep } = kubernetesOf(plan).etcd.backup;
  const { url, caFile, certFile, keyFile } = etcdAccess(target, node);
  return {
    name: "etcd-backup",
    description: "Save a snapshot of etcd",
    script: BACKUP,
    args: [folder, String(keep), url, caFile, certFile, keyFile],
    afterwards: sendCommand(target),
    source: plan.locate("kubernetes", "etcd", "backup"),
  };
}

export function renewalJob(target: Target, when: "now" | "when due"): TimerJob {
  const { plan, node } = target;
  const api = isControlPlane(node) ? formatHostPort({ host: addressOf(target, node), port: apiServerPort(plan) }) : "";
  return {
    name: "renew-certificates",
    description: "Renew Kubernetes certificates ahead of their expiry",
    script: renewalScript(plan.runtime.shell),
    args: [when === "now" ? when : String(kubernetesOf(plan).certificates.renewBefore), api],
    source: plan.locate("kubernetes", "certificates"),
  };
}

/**
 * Steps for the timers of a control plane or an etcd member. A worker has none, as its kubelet renews its own
 * certificate.
 */
export function kubeadmTimers(target: Target): Step[] {
  if (!isCoreNode(target.plan, target.node)) return [];
  return [
    ...programPackageSteps(target, ["openssl", "curl"]),
    ...bucketSteps(target),
    ...maintenanceSteps(target, renewalJob(target, "when due"), backupJob(target)),
  ];
}
