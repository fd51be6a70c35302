import {
  ADD_ON,
  BACKUPS,
  CHART_VALUES,
  COREFILE,
  differs,
  ETCD_PORTS,
  NTP,
  note,
  OWN_SOCKET,
  type UnreadFields,
  VIP_MODE,
} from "../leftovers.ts";

export const CLUSTER_LEFTOVERS: UnreadFields = {
  closed: true,
  rules: [
    note("spec.hosts.*.timeout spec.hosts.*.id", "is left out; kkctl uses SSH only to install its agent"),
    differs("spec.hosts.*.taints", "was ignored by KubeKey; give the node `taints` in the plan"),
    differs("spec.roleGroups.*", "is no role that kkctl has; give its hosts a label instead"),
    differs("spec.system.ntpServers", NTP),
    differs(
      "spec.system.skipConfigureOS",
      "is left out; kkctl sets the modules and sysctls that Kubernetes needs",
      "false",
    ),
    note("spec.etcd.backupScript spec.kubernetes.etcdBackupScript", BACKUPS),
    differs("spec.dns.dnsEtcHosts spec.dns.coredns", COREFILE),
    differs(
      "spec.dns.nodelocaldns spec.kubernetes.nodelocaldns",
      `asks for a DNS cache on each node; ${ADD_ON}`,
      "false",
    ),
    differs("spec.kubernetes.disableKubeProxy", "is left out; kube-proxy is installed", "false"),
    differs("spec.etcd.port", ETCD_PORTS, "2379"),
    differs("spec.etcd.peerPort", ETCD_PORTS, "2380"),
    note("spec.etcd.external", "has no effect unless the type is external"),
    note("spec.registry.registryDataDir", "is left out, as no registry is installed"),
    differs("spec.kubernetes.containerRuntimeEndpoint", ...OWN_SOCKET),
    differs("spec.kubernetes.kubeProxyArgs", "is left out; give kube-proxy's settings in kubernetes.kubeProxy.config"),
    differs("spec.kubernetes.audit.enabled", "is left out; set kubernetes.audit", "false"),
    differs(
      `spec.kubernetes.nodeFeatureDiscovery.enabled spec.kubernetes.kata.enabled spec.kubernetes.nvidiaRuntime
       spec.network.multusCNI.enabled spec.kubesphere.enabled`,
      `is not installed; ${ADD_ON}`,
      "false",
    ),
    differs("spec.kubesphere.version spec.kubesphere.configurations", `is left out, as KubeSphere is not installed`),
    note(
      "spec.network.calico.typha.enabled spec.network.calico.typha.replicas",
      "is left out; Calico's operator sizes Typha",
    ),
    differs("spec.network.calico.defaultIPPOOL", CHART_VALUES, "true"),
    differs("spec.network.kubeovn.dpdk.dpdkMode spec.network.kubeovn.dpdkMode", CHART_VALUES, "false"),
    note("spec.network.kubeovn.label", "is left out; Kube-OVN's databases run on the control planes"),
    differs("spec.network.calico spec.network.flannel spec.network.kubeovn", CHART_VALUES),
    differs("spec.controlPlaneEndpoint.kubevip.mode", VIP_MODE, "ARP"),
    note("spec.addons.*.retries spec.addons.*.delay", "is left out; run `apply` again if an add-on fails"),
    note("spec.addons.*.sources.chart", "has no effect on a chart at a path, or on one with no name"),
    differs("spec.addons.*.preInstall spec.addons.*.postInstall", "is left out; add the script to `hooks`"),
    differs("spec.storage", `is left out, as no storage class is installed; ${ADD_ON}`),
    note("spec.registry.dockerDataDir spec.registry.bridgeIP", "is Docker's, which kkctl does not install"),
  ],
};

export const MANIFEST_LEFTOVERS: UnreadFields = {
  closed: true,
  rules: [
    note(
      `spec.components.calicoctl spec.components.harbor spec.components.docker-compose`,
      "is a program that kkctl does not install",
    ),
    note(
      "spec.components.crictl spec.components.helm spec.components.docker-registry",
      "is left out; kkctl brings a release of its own",
    ),
    note("spec.components.etcd", "is left out, as etcd does not run under systemd"),
  ],
};
