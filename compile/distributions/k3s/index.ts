import type { MessageInitShape } from "@bufbuild/protobuf";
import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isCoreNode } from "../../../plan/model/etcd.ts";
import { inCluster, isControlPlane } from "../../../plan/model/nodes.ts";
import type { K3sResetSchema } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import {
  K3S_ADMIN_KUBECONFIG,
  K3S_BINARY,
  K3S_CONFIG_FOLDER,
  K3S_DATA,
  K3S_NODE_KUBECONFIG,
  K3S_SERVER_UNIT,
} from "../../../shared/k3s.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import { etcdChangeRefusals } from "../../cluster/changes.ts";
import { quorumCheckSteps } from "../../cluster/etcd.ts";
import { maintenanceSteps, runNowSteps } from "../../cluster/maintenance.ts";
import { kubeletLeftovers, networkLeftovers } from "../../cluster/node-steps.ts";
import type { Artifact } from "../../core/artifact.ts";
import type { Distribution } from "../../core/distribution.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import { fileStep, step } from "../../core/steps.ts";
import { addressOf, archOfNode, blobOf, type Surveyed, type Target } from "../../core/target.ts";
import { k3sContainerd, k3sFlannel } from "./built-in.ts";
import { k3sChecks } from "./checks.ts";
import { entryConfig, KUBELET_CONFIG, kubeletConfig, nodeConfig } from "./config.ts";
import { k3sImages, pauseOnNodes, usesArchive } from "./images.ts";
import { backupJob, renewalJob } from "./maintenance.ts";
import { k3sEtcdSkew, k3sRefusals } from "./refusals.ts";
import { k3sRegistrySteps } from "./registries.ts";
import { restorePhases } from "./restore.ts";
import { hasOwnFlannel, runningStep, unitOf, unitSteps } from "./unit.ts";

/** k3s, which is one program with its own containerd, etcd and Flannel. */
export const k3s: Distribution = {
  adminKubeconfig: K3S_ADMIN_KUBECONFIG,
  nodeKubeconfig: K3S_NODE_KUBECONFIG,
  runtime: k3sContainerd,
  ownNetwork: (spec) => (hasOwnFlannel(spec) ? k3sFlannel : undefined),
  // Each node balances over the servers by itself.
  defaultBalancer: "none",
  // k3s sets this value again each time that it starts.
  roleLabelValue: "true",
  etcdServices: [K3S_SERVER_UNIT],
  staticPods: [],
  units: (node) => [unitOf(node)],
  etcdDataFolder: () => undefined,
  images: k3sImages,
  idleImage: pauseOnNodes,

  runsOn: ({ kubernetes }) => kubernetes?.k3s ?? false,
  isMember: ({ kubernetes }) => kubernetes?.managed ?? false,
  manages: ({ plan, node }) => inCluster(plan, node),
  holdsQuorum: isCoreNode,
  quorumMember: ({ node }) => ({ case: "k3sNode", value: node.name }),

  checks: k3sChecks,
  planProblems: () => [],
  releaseProblems: k3sRefusals,
  nodeProblems: () => [],
  changeRefusals: (plan, before, found) =>
    etcdChangeRefusals(plan, before, found, (servers) => k3sEtcdSkew(plan, servers)),
  foreignHostRemedy: "Take it out of that cluster and run k3s's uninstall script on it, or leave it out of the plan.",

  artifacts: (surveyed) => [binary(surveyed), ...archives(surveyed)],

  install: (target) => {
    const { plan, node } = target;
    const restart = [unitOf(node)];
    const { agentConfig, serverConfig } = kubernetesOf(plan).k3s;
    // Further keys may be credentials, such as those for S3.
    const sensitive = Object.keys({ ...agentConfig, ...serverConfig }).some((key) => /key|secret|auth/.test(key));
    const configOptions = { restart, mode: 0o600, sensitive, source: plan.locate("kubernetes") };
    return [
      ...archiveSteps(target),
      fileStep(K3S_BINARY, blobOf(target, binary(target).key), {
        mode: 0o755,
        restart,
        source: plan.locate("kubernetes", "version"),
      }),
      ...k3sRegistrySteps(plan, unitOf(node)),
      fileStep(KUBELET_CONFIG, yamlDocuments(kubeletConfig(plan)), {
        restart,
        source: plan.locate("kubernetes", "kubelet"),
      }),
      fileStep(`${K3S_CONFIG_FOLDER}/config.yaml`, yamlDocuments(nodeConfig(target)), configOptions),
      ...unitSteps(target),
    ];
  },
  // The kubelet of k3s does not renew its own certificate, so k3s agents have that timer too.
  settle: (target) => [
    runningStep(target, true),
    ...maintenanceSteps(target, renewalJob(target, "when due"), backupJob(target)),
  ],
  // Each server brings the cluster's settings up to date from its own config.yaml as it starts.
  configureCluster: () => [],

  create: (first) => [enterStep(first)],
  invite: (_, server) => [step("k3s:invite", { case: "k3sInvite", value: { server } })],
  join: (target, primary) => [enterStep(target, primary)],

  stage: archiveSteps,
  // The new binary upgrades the node when it starts.
  upgrade: () => [],

  retire: ({ node }) => (isControlPlane(node) ? [step("k3s:retire", { case: "k3sRetire", value: {} })] : []),
  forget: (primary, node, replaced) => {
    const value = { node: node.name, address: addressOf(primary, node), replaced };
    return [step(`kubernetes:forget:${node.name}`, { case: "k3sForget", value })];
  },
  reset: (surveyed) => [step("k3s:reset", { case: "k3sReset", value: resetScope(surveyed) })],

  backUp: (target) => runNowSteps(backupJob(target)),
  restore: restorePhases,
  // The server stops for a renewal, and its member of etcd with it.
  renewCertificates: (target) => [...quorumCheckSteps(target), ...runNowSteps(renewalJob(target, "now"))],
};

function asset(surveyed: Surveyed, name: string): Artifact {
  const folder = `github.com/k3s-io/k3s/releases/download/${formatVersion(kubernetesOf(surveyed.plan).version)}`;
  return { key: `${folder}/${name}`, checksumKey: `${folder}/sha256sum-${archOfNode(surveyed)}.txt` };
}

function binary(surveyed: Surveyed): Artifact {
  return asset(surveyed, archOfNode(surveyed) === "amd64" ? "k3s" : "k3s-arm64");
}

function archives(surveyed: Surveyed): Artifact[] {
  const name = `k3s-airgap-images-${archOfNode(surveyed)}.tar.zst`;
  return usesArchive(kubernetesOf(surveyed.plan)) ? [asset(surveyed, name)] : [];
}

function archiveSteps(target: Target): Step[] {
  const source = target.plan.locate("kubernetes", "version");
  return archives(target).map(({ key }) =>
    fileStep(`${K3S_DATA}/agent/images/k3s-airgap-images.tar.zst`, blobOf(target, key), { source }),
  );
}

function enterStep(target: Target, primary?: Target): Step {
  const value = {
    server: isControlPlane(target.node),
    first: !primary,
    config: yamlDocuments(entryConfig(target, primary)),
    timeoutSeconds: kubernetesOf(target.plan).readyTimeout,
    reset: resetScope(target),
  };
  return step("k3s:enter", { case: "k3sEnter", value });
}

function resetScope(surveyed: Surveyed): MessageInitShape<typeof K3sResetSchema> {
  const { plan } = surveyed;
  return {
    kubeletData: kubeletLeftovers(plan),
    backupFolder: kubernetesOf(plan).etcd.backup.folder,
    network: networkLeftovers(surveyed),
  };
}
