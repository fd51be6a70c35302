import { endpointOf, kubernetesOf, POD_SECTIONS, taintsOf } from "../../../plan/model/cluster.ts";
import { etcdPlacement } from "../../../plan/model/etcd.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import { merged } from "../../../shared/containerd/tables.ts";
import { formatCidr } from "../../../shared/values/cidr.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import { apiServerPort } from "../../cluster/endpoint.ts";
import { subnetFlags } from "../../cluster/pod-subnets.ts";
import type { Plan } from "../../core/plan.ts";
import { criEndpoint } from "../../core/runtime.ts";
import { addressOf, type Target } from "../../core/target.ts";
import { externalEtcdConfig } from "./etcd.ts";
import { flagsOf } from "./hardening.ts";
import { kubeadmImageSettings } from "./images.ts";
import { kubeadmHeader, usesV1beta4 } from "./program.ts";
import { extraVolumesOf } from "./volumes.ts";

export function initConfiguration(target: Target): object {
  const { plan } = target;
  const base = {
    ...kubeadmHeader(plan, "InitConfiguration"),
    // Nothing uses the token that init insists on making: each join gets a new one.
    bootstrapTokens: [{ ttl: "15m0s" }],
    localAPIEndpoint: localEndpoint(target),
    nodeRegistration: nodeRegistration(target),
  };
  return merged(base, kubernetesOf(plan).kubeadm.initConfiguration);
}

export function joinConfiguration(target: Target): object {
  const { plan, node } = target;
  const base = {
    ...kubeadmHeader(plan, "JoinConfiguration"),
    nodeRegistration: nodeRegistration(target),
    ...(isControlPlane(node) ? { controlPlane: { localAPIEndpoint: localEndpoint(target) } } : {}),
  };
  return merged(base, kubernetesOf(plan).kubeadm.joinConfiguration);
}

export function clusterConfiguration(target: Target): object {
  const { plan, resolved } = target;
  const kubernetes = kubernetesOf(plan);
  const { network, etcd, loadBalancer } = kubernetes;
  const images = kubeadmImageSettings(plan, resolved);
  const endpoint = endpointOf(plan);
  const names = [endpoint.host, "localhost", "127.0.0.1", loadBalancer.address ?? [], kubernetes.certSANs].flat();
  const base = {
    ...kubeadmHeader(plan, "ClusterConfiguration"),
    clusterName: plan.name,
    kubernetesVersion: formatVersion(kubernetes.version),
    controlPlaneEndpoint: formatHostPort(endpoint),
    imageRepository: images.imageRepository,
    networking: {
      dnsDomain: kubernetes.domain,
      podSubnet: network.podCIDR.map(formatCidr).join(","),
      serviceSubnet: network.serviceCIDR.map(formatCidr).join(","),
    },
    apiServer: { certSANs: [...new Set(names)], ...extraArgs(plan, flagsOf(kubernetes, "apiServer")) },
    controllerManager: extraArgs(plan, { ...subnetFlags(plan), ...flagsOf(kubernetes, "controllerManager") }),
    scheduler: extraArgs(plan, flagsOf(kubernetes, "scheduler")),
    etcd:
      etcdPlacement(plan) === "stacked"
        ? { local: { ...images.etcd, dataDir: etcd.dataDir, ...extraArgs(plan, etcd.extraArgs) } }
        : { external: externalEtcdConfig(target) },
    dns: images.dns,
  };
  const volumes = POD_SECTIONS.flatMap((section) => {
    const extraVolumes = extraVolumesOf(kubernetes, section);
    return extraVolumes.length > 0 ? [[section, { extraVolumes }]] : [];
  });
  return merged(merged(base, kubernetes.kubeadm.clusterConfiguration), Object.fromEntries(volumes));
}

export function kubeProxyConfiguration(plan: Plan): object {
  const base = { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration" };
  return merged(base, kubernetesOf(plan).kubeProxy.config);
}

function extraArgs(plan: Plan, flags: Readonly<Record<string, string>>): { extraArgs?: object } {
  const entries = Object.entries(flags);
  if (entries.length === 0) return {};
  return { extraArgs: usesV1beta4(plan) ? entries.map(([name, value]) => ({ name, value })) : flags };
}

function localEndpoint(target: Target): object {
  return { advertiseAddress: addressOf(target, target.node), bindPort: apiServerPort(target.plan) };
}

function ignoredChecks({ plan, facts }: Target): string[] {
  const { kubeadm, pause, version } = kubernetesOf(plan);
  const given = kubeadm.ignorePreflightErrors;
  const isGiven = (name: string): boolean => given.some((check) => check.toLowerCase() === name);
  if (isGiven("all")) return given;
  // kubeadm cannot be told the pause image's tag, and two of its checks would pull its own. kkctl pulls what is used.
  const checks = pause.imageTag ? [...new Set([...given, "ImagePull", "CreateJob"])] : given;
  // kubeadm refuses cgroup v1 whatever the kubelet is set to. kkctl's own preflight has asked for `failCgroupV1: false`.
  const refusesCgroups = atLeast(version, 1, 35) && facts.host?.cgroupVersion === 1;
  // kubeadm 1.32 and 1.33 refuse a kernel before 4.19, though RHEL 8's 4.18 will do. Later releases only warn.
  const refusesKernel = [32, 33].includes(version.minor) && /^4\.18\..*\.el8/.test(facts.host?.kernel ?? "");
  return (refusesCgroups || refusesKernel) && !isGiven("systemverification")
    ? [...checks, "SystemVerification"]
    : checks;
}

function nodeRegistration(target: Target): object {
  const { plan, node } = target;
  const ignorePreflightErrors = ignoredChecks(target);
  return {
    name: node.name,
    criSocket: criEndpoint(plan.runtime),
    taints: isControlPlane(node) ? taintsOf(plan, node) : node.taints,
    ...(ignorePreflightErrors.length > 0 ? { ignorePreflightErrors } : {}),
  };
}
