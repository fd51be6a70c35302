import { ADD_ON, BACKUPS, COREFILE, NTP, OWN_SOCKET, RENEWAL } from "../advice.ts";
import { differs, type Leftovers, note } from "../leftovers.ts";

export const CLUSTER_LEFTOVERS: Leftovers = {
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
    note("spec.kubernetes.autoRenewCerts", RENEWAL),
    differs("spec.kubernetes.containerRuntimeEndpoint", ...OWN_SOCKET),
    differs("spec.kubernetes.kubeProxyArgs", "is left out; give kube-proxy's settings in kubernetes.kubeProxy.config"),
    differs(
      "spec.kubernetes.audit.enabled",
      "is left out; set the audit flags in kubernetes.apiServer.extraArgs",
      "false",
    ),
    differs(
      `spec.kubernetes.nodeFeatureDiscovery.enabled spec.kubernetes.kata.enabled spec.kubernetes.nvidiaRuntime
       spec.network.multusCNI.enabled spec.kubesphere.enabled`,
      `is not installed; ${ADD_ON}`,
      "false",
    ),
    differs("spec.kubesphere.version spec.kubesphere.configurations", `is left out, as KubeSphere is not installed`),
    differs("spec.storage", `is left out, as no storage class is installed; ${ADD_ON}`),
    note("spec.registry.dockerDataDir spec.registry.bridgeIP", "is Docker's, which kkctl does not install"),
  ],
};

export const MANIFEST_LEFTOVERS: Leftovers = {
  closed: true,
  rules: [
    note("spec.operatingSystems", "is left out; a bundle holds the plan's packages, not an ISO"),
    note(
      `spec.components.crictl spec.components.calicoctl spec.components.harbor spec.components.docker-compose`,
      "is a program that kkctl does not install",
    ),
    note("spec.components.helm spec.components.docker-registry", "is left out; kkctl brings a release of its own"),
    note("spec.components.etcd", "is left out; etcd runs from kubeadm's image"),
  ],
};
