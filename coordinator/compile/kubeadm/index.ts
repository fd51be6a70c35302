import { create } from "@bufbuild/protobuf";
import {
  type ClusterSettings,
  ClusterSettingsSchema,
  type ControlPlane,
  ControlPlaneSchema,
} from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { Artifact } from "../artifact.ts";
import type { Distribution } from "../distribution.ts";
import { yamlDocuments } from "../encoding.ts";
import { borrowedEndpointSteps, hostsSteps } from "../hosts-file.ts";
import { apiServerPort, endpointAddress, endpointOf } from "../kubernetes/endpoint.ts";
import { kubeVipBeforeInit, kubeVipSteps } from "../kubernetes/kube-vip.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";
import { fileStep, serviceStep, step } from "../steps.ts";
import { addressOf, archOfNode, blobOf, isControlPlane, type Surveyed, type Target } from "../target.ts";
import { clusterConfiguration, initConfiguration, joinConfiguration, kubeProxyConfiguration } from "./config.ts";
import { KUBELET_KUBECONFIG, KUBELET_UNIT, kubeletConfiguration, kubeletSteps } from "./kubelet.ts";

const ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf";

export const kubeadm: Distribution = {
  adminKubeconfig: ADMIN_KUBECONFIG,
  nodeKubeconfig: KUBELET_KUBECONFIG,
  units: () => [KUBELET_UNIT],
  artifacts: (surveyed) => programsOf(surveyed.node).map((program) => binary(surveyed, program)),

  install: (target) => [
    ...programsOf(target.node).map((program) => binaryStep(target, program)),
    ...kubeletSteps(target),
  ],
  settle: (target) => [
    serviceStep(KUBELET_UNIT, true),
    ...(isControlPlane(target.node) ? [controlPlaneStep(target)] : []),
    ...kubeVipSteps(target),
  ],
  configureCluster: (sponsor) => [
    step("kubeadm:cluster", { case: "clusterSettings", value: clusterSettings(sponsor) }),
  ],

  create: (first) => {
    const value = { controlPlane: controlPlane(first), cluster: clusterSettings(first), reset: resetScope(first) };
    return [...kubeVipBeforeInit(first), step("kubeadm:init", { case: "kubeadmInit", value })];
  },
  invite: (sponsor, asControlPlane) => {
    const value = asControlPlane ? { controlPlane: controlPlane(sponsor) } : {};
    return [step("kubeadm:invite", { case: "kubeadmInvite", value })];
  },
  join: (target, sponsor) => {
    const value = {
      config: yamlDocuments(joinConfiguration(target)),
      server: `https://${formatHostPort(endpointOf(target.plan))}`,
      controlPlane: isControlPlane(target.node) ? controlPlane(target) : undefined,
      reset: resetScope(target),
    };
    const join = step("kubeadm:join", { case: "kubeadmJoin", value });
    const borrowed = borrowedEndpointSteps(target, sponsor);
    if (borrowed.length === 0) return [join];
    const restart = step("kubeadm:kube-proxy", { case: "restartKubeProxy", value: { node: target.node.name } });
    return [...borrowed, join, ...hostsSteps(target), restart];
  },

  stage: (target) => [binaryStep(target, "kubeadm")],
  upgrade: (target, first) =>
    isControlPlane(target.node)
      ? [step("kubeadm:upgrade", { case: "kubeadmUpgrade", value: { controlPlane: controlPlane(target), first } })]
      : [],

  forget: (sponsor, node, replaced) => {
    const etcd = {
      url: `https://${formatHostPort({ host: addressOf(sponsor, sponsor.node), port: 2379 })}`,
      caFile: "/etc/kubernetes/pki/etcd/ca.crt",
      certFile: "/etc/kubernetes/pki/etcd/healthcheck-client.crt",
      keyFile: "/etc/kubernetes/pki/etcd/healthcheck-client.key",
    };
    const value = {
      kubeconfig: ADMIN_KUBECONFIG,
      node: node.name,
      address: addressOf(sponsor, node),
      replaced,
      ...(isControlPlane(node) && { etcd }),
    };
    return [step(`kubernetes:forget:${node.name}`, { case: "forgetNode", value })];
  },
  reset: (surveyed) => [step("kubernetes:reset", { case: "kubernetesReset", value: resetScope(surveyed) })],
};

function programsOf(node: PlanNode): string[] {
  return isControlPlane(node) ? ["kubeadm", "kubelet", "kubectl"] : ["kubeadm", "kubelet"];
}

function binary(surveyed: Surveyed, program: string): Artifact {
  const version = formatVersion(kubernetesOf(surveyed.plan).version);
  const key = `dl.k8s.io/release/${version}/bin/linux/${archOfNode(surveyed)}/${program}`;
  return { key, checksumKey: `${key}.sha256` };
}

function binaryStep(target: Target, program: string): Step {
  return fileStep(`/usr/local/bin/${program}`, blobOf(target, binary(target, program).key), {
    mode: 0o755,
    restart: program === "kubelet" ? [KUBELET_UNIT] : [],
    source: target.plan.locate("kubernetes", "version"),
  });
}

function controlPlane(target: Target): ControlPlane {
  return create(ControlPlaneSchema, {
    config: yamlDocuments(initConfiguration(target), clusterConfiguration(target)),
    node: target.node.name,
    address: addressOf(target, target.node),
    port: apiServerPort(target.plan),
  });
}

function controlPlaneStep(target: Target): Step {
  const source = target.plan.locate("kubernetes");
  return step("kubeadm:control-plane", { case: "controlPlane", value: controlPlane(target) }, { source });
}

function clusterSettings(sponsor: Target): ClusterSettings {
  const { plan } = sponsor;
  const documents = [initConfiguration(sponsor), clusterConfiguration(sponsor)];
  return create(ClusterSettingsSchema, {
    config: yamlDocuments(...documents, kubeletConfiguration(plan), kubeProxyConfiguration(plan)),
    corefile: kubernetesOf(plan).dns.corefile,
    endpointLayout: endpointAddress({ ...sponsor, node: { ...sponsor.node, roles: ["worker"] } }),
  });
}

function resetScope({ plan, node }: Surveyed): { folders: string[]; etcdData?: string } {
  const { kubelet, etcd } = kubernetesOf(plan);
  // The kubelet keeps its certificates in its default folder wherever its data is.
  const folders = new Set([kubelet.dataDir, "/var/lib/kubelet", "/var/lib/cni"]);
  return { folders: [...folders], etcdData: isControlPlane(node) ? `${etcd.dataDir}/member` : undefined };
}
