import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { endpointOf, kubernetesOf } from "../../../plan/model/cluster.ts";
import { etcdPlacement, isCoreNode } from "../../../plan/model/etcd.ts";
import { inCluster, isControlPlane } from "../../../plan/model/nodes.ts";
import { hasFeature } from "../../../shared/agent-features.ts";
import {
  type ClusterSettings,
  ClusterSettingsSchema,
  type ControlPlane,
  ControlPlaneSchema,
  type KubeadmInitSchema,
  type KubernetesResetSchema,
} from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { ADMIN_KUBECONFIG, KUBELET_KUBECONFIG, KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { ETCD_UNIT } from "../../../shared/product.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { etcdChangeRefusals } from "../../cluster/changes.ts";
import { corefileOf } from "../../cluster/dns.ts";
import { addKeyStep, encryptionRefusals, isEncrypted, shareKeysStep, storeKeysStep } from "../../cluster/encryption.ts";
import { endpointAddress } from "../../cluster/endpoint.ts";
import { etcdAccess } from "../../cluster/etcd.ts";
import { hostsSteps, joinEndpointSteps } from "../../cluster/hosts-file.ts";
import { runNowSteps } from "../../cluster/maintenance.ts";
import { kubeletLeftovers, networkLeftovers } from "../../cluster/node-steps.ts";
import type { Distribution } from "../../core/distribution.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import { serviceStep, step } from "../../core/steps.ts";
import { addressOf, type Surveyed, type Target } from "../../core/target.ts";
import { kubeadmChecks, kubeadmLimits } from "./checks.ts";
import { clusterConfiguration, initConfiguration, joinConfiguration, kubeProxyConfiguration } from "./config.ts";
import { dedicatedEtcd, dedicatedEtcdSteps, etcdArtifacts, etcdResetSteps, externalEtcdSteps } from "./etcd.ts";
import { kubeadmEtcdSkew } from "./etcd-skew.ts";
import {
  apiServerFileSteps,
  oidcCheckSteps,
  outdatedFileSteps,
  privatePathSteps,
  withPrivateFiles,
} from "./hardening.ts";
import { kubeadmImageSettings, kubeadmImages } from "./images.ts";
import { kubeVipBeforeInit, kubeVipImages, kubeVipSteps } from "./kube-vip.ts";
import { kubeletConfiguration, kubeletSteps } from "./kubelet.ts";
import { backupJob, kubeadmTimers, renewalJob } from "./maintenance.ts";
import { binary, binaryStep, controlPlaneAccess, programsOf } from "./program.ts";
import { refreshSteps, restorePhases, restoreRelease, unpackOf } from "./restore.ts";
import { runningKubeletSteps, uncheckedKubelet } from "./running-kubelet.ts";

/** Kubernetes as kubeadm sets it up, with the binaries that its project publishes. */
export const kubeadm: Distribution = {
  adminKubeconfig: ADMIN_KUBECONFIG,
  nodeKubeconfig: KUBELET_KUBECONFIG,
  defaultBalancer: "haproxy",
  roleLabelValue: "",
  etcdServices: ["etcd", ETCD_UNIT],
  staticPods: ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"],
  units: () => [KUBELET_UNIT],
  etcdDataFolder: ({ etcd }) => etcd.dataDir,
  images: (spec, resolved) => [...kubeadmImages(spec, resolved), ...kubeVipImages(spec)],
  sandboxImage: ({ plan, resolved }) => kubeadmImageSettings(plan, resolved).pause,
  idleImage: ({ plan, resolved }) => kubeadmImageSettings(plan, resolved).pause,

  runsOn: ({ kubernetes }) => !kubernetes?.k3s,
  isMember: ({ kubernetes }) => kubernetes?.managed ?? false,
  manages: ({ plan, node }) => inCluster(plan, node),
  holdsQuorum: isCoreNode,
  quorumMember: (target) => ({ case: "etcd", value: etcdAccess(target, target.node) }),

  checks: kubeadmChecks,
  planProblems: kubeadmLimits,
  nodeProblems: uncheckedKubelet,
  changeRefusals: (plan, before, found) => [
    ...etcdChangeRefusals(plan, before, found, (members) => kubeadmEtcdSkew(plan, before, members)),
    ...encryptionRefusals(plan, found),
  ],
  foreignHostRemedy:
    "Take it out of that cluster and run `kubeadm reset` on it, or leave it out of the plan. " +
    "To adopt that cluster, list all its control planes, which must answer.",
  waiver(check, kubernetes) {
    const name = { "memory-low": "Mem", "cpus-low": "NumCPU" }[check];
    const ignored = kubernetes.kubeadm.ignorePreflightErrors.map((given) => given.toLowerCase());
    const isGiven = ignored.includes(name.toLowerCase()) || ignored.includes("all");
    return { how: `add ${name} to \`kubeadm.ignorePreflightErrors\``, isGiven };
  },

  dedicatedEtcd,
  artifacts: (surveyed) => [
    ...programsOf(surveyed).map((program) => binary(surveyed, program)),
    ...etcdArtifacts(surveyed),
  ],

  install: (target) => [
    ...programsOf(target).map((program) => binaryStep(target, program)),
    ...dedicatedEtcdSteps(target),
    ...externalEtcdSteps(target),
    ...apiServerFileSteps(target),
    ...(inCluster(target.plan, target.node) ? withPrivateFiles(target, kubeletSteps(target)) : []),
  ],
  settle: (target) => [
    ...(isControlPlane(target.node) ? [controlPlaneStep(target), ...outdatedFileSteps(target)] : []),
    // Afterwards: a kubelet whose static pod changes while it starts is stuck on the old one for two minutes.
    ...(inCluster(target.plan, target.node)
      ? [
          { ...serviceStep(KUBELET_UNIT, true), source: target.plan.locate("kubernetes", "kubelet") },
          ...runningKubeletSteps(target),
        ]
      : []),
    ...privatePathSteps(target),
    ...oidcCheckSteps(target),
    ...kubeadmTimers(target),
    ...kubeVipSteps(target),
  ],
  configureCluster: (primary) => [
    step("kubeadm:cluster", { case: "clusterSettings", value: clusterSettings(primary) }),
  ],
  spreadPods: ({ facts }) =>
    hasFeature(facts, "hardening") ? [step("kubeadm:spread-dns", { case: "spreadDns", value: {} })] : [],

  create: (first) => {
    const value = initOf(first);
    return [
      ...kubeVipBeforeInit(first),
      ...(isEncrypted(first.plan)
        ? [addKeyStep(first, []), shareKeysStep(first), storeKeysStep(first, { writeWithNewest: true })]
        : []),
      step("kubeadm:init", { case: "kubeadmInit", value }, { source: first.plan.locate("kubernetes") }),
    ];
  },
  invite: (primary, asControlPlane) => {
    const value = asControlPlane ? { controlPlane: controlPlane(primary) } : {};
    const keys = asControlPlane && isEncrypted(primary.plan) ? [shareKeysStep(primary)] : [];
    return [step("kubeadm:invite", { case: "kubeadmInvite", value }), ...keys];
  },
  join: (target, primary) => {
    const value = {
      config: yamlDocuments(joinConfiguration(target)),
      server: `https://${formatHostPort(endpointOf(target.plan))}`,
      controlPlane: isControlPlane(target.node) ? controlPlane(target) : undefined,
      reset: resetScope(target),
    };
    const join = [
      ...(isControlPlane(target.node) && isEncrypted(target.plan) ? [storeKeysStep(target, { joining: true })] : []),
      step("kubeadm:join", { case: "kubeadmJoin", value }, { source: target.plan.locate("kubernetes") }),
    ];
    const viaPrimary = joinEndpointSteps(target, primary);
    if (viaPrimary.length === 0) return join;
    const restart = step("kubeadm:kube-proxy", { case: "restartKubeProxy", value: { node: target.node.name } });
    return [...viaPrimary, ...join, ...hostsSteps(target), restart];
  },

  stage: (target) => [binaryStep(target, "kubeadm"), ...apiServerFileSteps(target)],
  upgrade: (target, first) =>
    isControlPlane(target.node)
      ? [
          step(
            "kubeadm:upgrade",
            { case: "kubeadmUpgrade", value: { controlPlane: controlPlane(target), first } },
            { source: target.plan.locate("kubernetes", "version") },
          ),
        ]
      : [],
  awaitUpgrade: (target) =>
    isControlPlane(target.node) && hasFeature(target.facts, "static-pods-ready")
      ? [step("kubeadm:static-pods", { case: "staticPodsReady", value: controlPlaneAccess(target) })]
      : [],

  forget: (primary, node, replaced) => {
    const { plan } = primary;
    const isMember = node.roles.includes("etcd") || (isControlPlane(node) && etcdPlacement(plan) === "stacked");
    // A new host for a member that runs apart has taken its place in etcd by now.
    const leavesEtcd = isMember && !(replaced && etcdPlacement(plan) === "dedicated");
    const etcd = leavesEtcd ? etcdAccess(primary, primary.resolved.etcdSeed ?? primary.node) : undefined;
    const value = {
      kubeconfig: ADMIN_KUBECONFIG,
      node: node.name,
      address: addressOf(primary, node),
      replaced,
      etcd,
    };
    return [step(`kubernetes:forget:${node.name}`, { case: "forgetNode", value })];
  },
  reset: (surveyed) => [
    ...(inCluster(surveyed.plan, surveyed.node)
      ? [step("kubernetes:reset", { case: "kubernetesReset", value: resetScope(surveyed) })]
      : []),
    ...etcdResetSteps(surveyed),
  ],

  backUp: (target) => runNowSteps(backupJob(target)),
  restore: restorePhases,
  recover: (first, backup) => {
    const unpack = unpackOf(first, [first.node], backup, `recovery-${backup.snapshot?.digest.slice(-12)}`);
    const value = { init: initOf(first), unpack, pki: backup.pki };
    const restore = step(
      "kubeadm:restore",
      { case: "kubeadmRestore", value },
      { source: first.plan.locate("kubernetes") },
    );
    return { create: [...kubeVipBeforeInit(first), restore], refresh: refreshSteps };
  },
  restoreRelease,
  renewCertificates: (target) => runNowSteps(renewalJob(target, "now")),
};

function controlPlane(target: Target): ControlPlane {
  return create(ControlPlaneSchema, {
    config: yamlDocuments(initConfiguration(target), clusterConfiguration(target)),
    ...controlPlaneAccess(target),
  });
}

function initOf(first: Target): MessageInitShape<typeof KubeadmInitSchema> {
  return { controlPlane: controlPlane(first), cluster: clusterSettings(first), reset: resetScope(first) };
}

function controlPlaneStep(target: Target): Step {
  const source = target.plan.locate("kubernetes");
  return step("kubeadm:control-plane", { case: "controlPlane", value: controlPlane(target) }, { source });
}

function clusterSettings(primary: Target): ClusterSettings {
  const { plan } = primary;
  const documents = [initConfiguration(primary), clusterConfiguration(primary)];
  return create(ClusterSettingsSchema, {
    config: yamlDocuments(...documents, kubeletConfiguration(plan), kubeProxyConfiguration(plan)),
    corefile: corefileOf(kubernetesOf(plan)),
    endpointLayout: endpointAddress({ ...primary, node: { ...primary.node, roles: ["worker"] } }),
  });
}

function resetScope(surveyed: Surveyed): MessageInitShape<typeof KubernetesResetSchema> {
  const { plan, node } = surveyed;
  const { etcd } = kubernetesOf(plan);
  const leftovers = plan.builtInAddons.flatMap((addon) => addon.leftovers.paths ?? []);
  const folders = new Set([...kubeletLeftovers(plan), "/var/lib/cni", ...leftovers]);
  return {
    folders: [...folders],
    network: networkLeftovers(surveyed),
    etcdData: isControlPlane(node) && etcdPlacement(plan) === "stacked" ? etcd.dataDir : undefined,
  };
}
