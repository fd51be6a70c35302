import {
  importArchitectures,
  importEndpoint,
  importFlags,
  importRuntime,
  importTimezone,
  importVersion,
  KUBEKEY_ENDPOINT,
} from "../cluster-settings.ts";
import { importDistribution } from "../distributions.ts";
import type { Draft, Surroundings } from "../draft.ts";
import { type Host, writeNodes } from "../hosts.ts";
import { importEtcd } from "./etcd.ts";
import { importNetwork } from "./network.ts";
import { importRegistry } from "./registry.ts";
import { orExported, type Variables } from "./variables.ts";

/** KubeKey's names for settings of the kubelet, which are numbers unless they end in a unit. */
const KUBELET_SETTINGS = {
  max_pods: "maxPods",
  pod_pids_limit: "podPidsLimit",
  container_log_max_size: "containerLogMaxSize",
  container_log_max_files: "containerLogMaxFiles",
};

/** Imports the settings of a `Config`, which an `Inventory` may hold as well. */
export function importConfig(
  variables: Variables,
  hosts: readonly Host[],
  surroundings: Surroundings,
  draft: Draft,
): void {
  const version = orExported(variables, "kubernetes.kube_version");
  const text = version.text();
  if (text !== undefined) importVersion(text, version, undefined, draft);
  else if (draft.get("kubernetes.version") === undefined)
    draft.missing(version, "is not set; add kubernetes.version to the plan");
  draft.name ??= variables("kubernetes.cluster_name").peek();
  draft.copy("kubernetes.kubeadm.clusterConfiguration.clusterName", variables("kubernetes.cluster_name"));

  importBalancer(variables, draft);
  draft.copy("kubernetes.domain", variables("dns.domain", "dns.dns_domain"));
  importNetwork(variables, draft);
  importComponents(variables, draft);
  const renew = variables("kubernetes.certs.renew");
  draft.set("kubernetes.certificates.autoRenew", renew.flag(), renew);
  importArchitectures(variables("download.arch"), draft);
  for (const iso of variables("download.iso").items()) {
    const [, os, osVersion] = /^([a-z]+)-(.+)-(?:debs|rpms)$/.exec(iso.peek() ?? "") ?? [];
    if (os && osVersion) importDistribution(os, osVersion, iso, surroundings, draft);
  }
  importEtcd(variables, hosts, draft);
  importContainerd(variables, draft);
  importTimezone(variables("native.timezone"), draft);
  writeNodes(importRegistry(variables, hosts, draft), draft);
}

function importBalancer(variables: Variables, draft: Draft): void {
  const setting = (key: string): ReturnType<Variables> => variables(`kubernetes.control_plane_endpoint.${key}`);
  const [host, type, apiPort] = [setting("host"), setting("type"), variables("kubernetes.apiserver.port")];
  const port = setting("port").integer() ?? apiPort.integer() ?? 6443;
  if (draft.get("kubernetes.endpoint") === undefined)
    importEndpoint(host.text() ?? KUBEKEY_ENDPOINT, port, host, draft);
  const kind = type.text()?.replace("_", "-") ?? "local";
  const address = setting(kind === "kube-vip" ? "kube_vip.address" : "local.address");
  const balancer = kind === "local" ? address.given && "external" : kind;
  if (balancer) draft.choose("kubernetes.loadBalancer.type", balancer, type);
  if (balancer && balancer !== "haproxy") draft.copy("kubernetes.loadBalancer.address", address);
  if (balancer === "kube-vip") draft.copy("kubernetes.loadBalancer.imageTag", setting("kube_vip.image.tag"));
  const listening = balancer === "external" ? 6443 : port;
  if ((apiPort.integer() ?? listening) !== listening)
    draft.differs(apiPort, `is left out; API servers listen on ${listening}`);
}

function importComponents(variables: Variables, draft: Draft): void {
  draft.copyList("kubernetes.certSANs", variables("kubernetes.apiserver.certSANs"));
  importFlags("apiServer", variables("kubernetes.apiserver.extra_args"), draft);
  importFlags("controllerManager", variables("kubernetes.controller_manager.extra_args"), draft);
  importFlags("scheduler", variables("kubernetes.scheduler.extra_args"), draft);
  importFlags("kubelet", variables("kubernetes.kubelet.extra_args"), draft);
  for (const [key, name] of Object.entries(KUBELET_SETTINGS)) {
    const field = variables(`kubernetes.kubelet.${key}`);
    draft.set(`kubernetes.kubelet.config.${name}`, key.endsWith("size") ? field.text() : field.integer(), field);
  }
  draft.copySettings("kubernetes.kubelet.config.featureGates", variables("kubernetes.kubelet.feature_gates"));
  draft.copySettings("kubernetes.kubelet.config", variables("kubernetes.kubelet.extra_config"));
  const mode = variables("kubernetes.kube_proxy.mode");
  draft.set("kubernetes.kubeProxy.config.mode", mode.text() ?? "ipvs", mode);
  draft.copySettings("kubernetes.kubeProxy.config", variables("kubernetes.kube_proxy.config"));
}

function importContainerd(variables: Variables, draft: Draft): void {
  importRuntime(variables("cri.container_manager"), draft);
  draft.copy("containerd.version", variables("cri.containerd_version"));
  draft.copy("containerd.runcVersion", variables("cri.runc_version"));
  draft.copy("containerd.dataDir", variables("cri.containerd.data_root"));
  draft.copySettings("containerd.config", variables("cri.containerd.config"));
}
