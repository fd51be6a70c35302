import { endpointOf, kubernetesOf, serviceAddress, taintsOf } from "../../../plan/model/cluster.ts";
import { nameImage } from "../../../plan/model/image-names.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { leavesOf } from "../../../shared/containerd/tables.ts";
import { K3S_AGENT_TOKEN_FILE, K3S_CONFIG_FOLDER, K3S_TOKEN_FILE } from "../../../shared/k3s.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { formatCidr } from "../../../shared/values/cidr.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { apiServerPort } from "../../cluster/endpoint.ts";
import { subnetFlags } from "../../cluster/pod-subnets.ts";
import type { Plan } from "../../core/plan.ts";
import { addressesOf, addressOf, type Target } from "../../core/target.ts";
import { mirroredFolder, pauseImage, pullsPause } from "./images.ts";
import { hasOwnFlannel } from "./unit.ts";

export const KUBELET_CONFIG = `${K3S_CONFIG_FOLDER}/kubelet.yaml`;

type Settings = Record<string, unknown>;

/** The flag for each field of kube-proxy's configuration. A file would void all the flags that k3s gives it. */
const KUBE_PROXY_FLAGS: Partial<Record<string, string>> = {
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

/** The node's config.yaml. It names the files that hold the tokens, and has none itself. */
export function nodeConfig(target: Target): Settings {
  const { plan, node } = target;
  const { agentConfig, serverConfig } = kubernetesOf(plan).k3s;
  const settings = isControlPlane(node)
    ? { ...commonSettings(target), ...serverSettings(target), ...agentConfig, ...serverConfig }
    : { server: urlOf(endpointOf(plan)), ...commonSettings(target), ...agentConfig };
  return withoutEmpty(settings);
}

/**
 * The settings that count only as a node enters the cluster. A server joins through the primary, since on a control
 * plane the endpoint's name means the node itself.
 */
export function entryConfig(target: Target, primary?: Target): Settings {
  const { plan, node } = target;
  const taints = taintsOf(plan, node).map(({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`);
  return withoutEmpty({ ...(isControlPlane(node) && etcdEntry(primary)), "node-taint": taints });
}

export function kubeletConfig(plan: Plan): Settings {
  return {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    ...kubernetesOf(plan).kubelet.config,
  };
}

/** Each field of `kubeProxy.config`, with its flag if it has one. */
export function kubeProxyFields({
  kubeProxy,
}: KubernetesSpec): { path: readonly string[]; flag: string | undefined; value: string }[] {
  return leavesOf(kubeProxy.config).map(({ path, value }) => ({
    path,
    flag: KUBE_PROXY_FLAGS[path.join(".")],
    value: [value].flat().join(),
  }));
}

function etcdEntry(primary?: Target): Settings {
  if (!primary) return { "cluster-init": true };
  return { server: urlOf({ host: addressOf(primary, primary.node), port: apiServerPort(primary.plan) }) };
}

function commonSettings(target: Target): Settings {
  const { plan, node, facts } = target;
  const kubernetes = kubernetesOf(plan);
  const { dataDir, extraArgs } = kubernetes.kubelet;
  const rootDir = dataDir === "/var/lib/kubelet" ? undefined : { "root-dir": dataDir };
  const resolvConf = facts.host?.resolvConf;
  return {
    "token-file": K3S_TOKEN_FILE,
    "node-name": node.name,
    "node-ip": addressesOf(target, node).join(),
    // Left to itself, k3s falls back on a public resolver when it dislikes the node's.
    "resolv-conf": resolvConf || undefined,
    "flannel-iface": hasOwnFlannel(plan.spec) ? facts.host?.interfaces[addressOf(target, node)] : undefined,
    "pause-image": pullsPause(kubernetes)
      ? formatImageRef(nameImage(pauseImage(kubernetes), plan.spec.images))
      : undefined,
    "disable-default-registry-endpoint": plan.registryModel().offline || undefined,
    // The file is always named: k3s keeps its copy of one that no longer is.
    "kubelet-arg": flagList({ config: KUBELET_CONFIG, ...rootDir, ...extraArgs }),
    "kube-proxy-arg": kubeProxyFields(kubernetes).map(({ flag, value }) => `${flag}=${value}`),
  };
}

function serverSettings(target: Target): Settings {
  const { plan, node } = target;
  const kubernetes = kubernetesOf(plan);
  const { network, loadBalancer } = kubernetes;
  const registry = mirroredFolder(plan.spec) === undefined ? plan.spec.images.registry : undefined;
  const hasV6 = network.podCIDR.some(({ family }) => family === 6);
  return {
    "agent-token-file": K3S_AGENT_TOKEN_FILE,
    "advertise-address": addressOf(target, node),
    "https-listen-port": apiServerPort(plan),
    "tls-san": [...new Set([endpointOf(plan).host, loadBalancer.address ?? [], kubernetes.certSANs].flat())],
    "write-kubeconfig-mode": "0600",
    "cluster-cidr": network.podCIDR.map(formatCidr).join(),
    "service-cidr": network.serviceCIDR.map(formatCidr).join(),
    "cluster-dns": serviceAddress(plan, "dns"),
    "cluster-domain": kubernetes.domain,
    ...(hasOwnFlannel(plan.spec)
      ? { "flannel-backend": "vxlan", "flannel-ipv6-masq": hasV6 || undefined }
      : { "flannel-backend": "none", "disable-network-policy": true }),
    disable: kubernetes.k3s.disable,
    "system-default-registry": registry && formatHostPort(registry),
    "kube-apiserver-arg": flagList(kubernetes.apiServer.extraArgs),
    "kube-controller-manager-arg": flagList({ ...subnetFlags(plan), ...kubernetes.controllerManager.extraArgs }),
    "kube-scheduler-arg": flagList(kubernetes.scheduler.extraArgs),
    "etcd-disable-snapshots": !kubernetes.etcd.backup.enabled || undefined,
    "etcd-arg": flagList(kubernetes.etcd.extraArgs),
  };
}

function flagList(flags: Readonly<Record<string, string>>): string[] {
  return Object.entries(flags).map(([name, value]) => `${name}=${value}`);
}

function urlOf(address: { host: string; port: number }): string {
  return `https://${formatHostPort(address)}`;
}

function withoutEmpty(settings: Settings): Settings {
  const isEmpty = (value: unknown): boolean => value === undefined || (Array.isArray(value) && value.length === 0);
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => !isEmpty(value)));
}
