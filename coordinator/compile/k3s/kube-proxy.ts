import { leavesOf } from "../../../shared/containerd/tables.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";

/** A configuration file would void all the flags that k3s gives kube-proxy, so each field goes as its own flag. */
const FLAGS: Partial<Record<string, string>> = {
  mode: "proxy-mode",
  metricsBindAddress: "metrics-bind-address",
  healthzBindAddress: "healthz-bind-address",
  nodePortAddresses: "nodeport-addresses",
  oomScoreAdj: "oom-score-adj",
  "conntrack.maxPerCore": "conntrack-max-per-core",
  "conntrack.min": "conntrack-min",
  "conntrack.tcpEstablishedTimeout": "conntrack-tcp-timeout-established",
  "conntrack.tcpCloseWaitTimeout": "conntrack-tcp-timeout-close-wait",
  "iptables.masqueradeAll": "masquerade-all",
  "iptables.masqueradeBit": "iptables-masquerade-bit",
  "iptables.syncPeriod": "iptables-sync-period",
  "iptables.minSyncPeriod": "iptables-min-sync-period",
  "ipvs.scheduler": "ipvs-scheduler",
  "ipvs.strictARP": "ipvs-strict-arp",
  "ipvs.excludeCIDRs": "ipvs-exclude-cidrs",
  "ipvs.syncPeriod": "ipvs-sync-period",
  "ipvs.minSyncPeriod": "ipvs-min-sync-period",
};

/** Each field of `kubeProxy.config`, with its flag if it has one. */
export function kubeProxyFields({
  kubeProxy,
}: KubernetesSpec): { path: readonly string[]; flag: string | undefined; value: string }[] {
  return leavesOf(kubeProxy.config).map(({ path, value }) => ({
    path,
    flag: FLAGS[path.join(".")],
    value: [value].flat().join(),
  }));
}
