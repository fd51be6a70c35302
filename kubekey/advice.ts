/** What kkctl does instead of things that several formats ask for. */

export const ADD_ON = "add it to the plan's `addons`";
export const BACKUPS = "is left out; a timer of kkctl's own takes etcd's snapshots";
export const CHART_VALUES = "is left out; give the plugin's chart such settings in kubernetes.network.values";
export const VIP_MODE = "is left out; kube-vip announces its address by ARP";
export const COREFILE = "is left out; write CoreDNS's settings in kubernetes.dns.corefile";
export const NTP = "is left out, and clocks are only checked; set time servers with `packages` and `files`";
export const ETCD_PORTS = "is left out; etcd listens on 2379 and 2380";

/** The text, and the values that need none. */
export const OWN_SOCKET = [
  "is left out; the kubelet uses containerd's usual socket",
  ...["/run", "/var/run"].flatMap((run) => [
    `${run}/containerd/containerd.sock`,
    `unix://${run}/containerd/containerd.sock`,
  ]),
] as const;
