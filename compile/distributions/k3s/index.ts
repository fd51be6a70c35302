import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import {
  K3S_ADMIN_KUBECONFIG,
  K3S_BINARY,
  K3S_CONFIG_FOLDER,
  K3S_DATA,
  K3S_NODE_KUBECONFIG,
} from "../../../shared/k3s.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import { quorumCheckSteps } from "../../cluster/etcd.ts";
import { kubeletLeftovers } from "../../cluster/node-steps.ts";
import type { Artifact } from "../../core/artifact.ts";
import type { Distribution } from "../../core/distribution.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import { fileStep, step } from "../../core/steps.ts";
import { addressOf, archOfNode, blobOf, type Surveyed, type Target } from "../../core/target.ts";
import { runNowSteps } from "../../host/timers.ts";
import { entryConfig, KUBELET_CONFIG, kubeletConfig, nodeConfig } from "./config.ts";
import { usesArchive } from "./images.ts";
import { backupJob, maintenanceSteps, renewalJob } from "./maintenance.ts";
import { k3sRegistrySteps } from "./registries.ts";
import { restorePhases } from "./restore.ts";
import { runningStep, unitOf, unitSteps } from "./unit.ts";

export const k3s: Distribution = {
  adminKubeconfig: K3S_ADMIN_KUBECONFIG,
  nodeKubeconfig: K3S_NODE_KUBECONFIG,
  units: (node) => [unitOf(node)],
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
  settle: (target) => [runningStep(target, true), ...maintenanceSteps(target)],
  // Each server brings the cluster's settings up to date from its own config.yaml as it starts.
  configureCluster: () => [],

  create: (first) => [enterStep(first)],
  invite: (_, server) => [step("k3s:invite", { case: "k3sInvite", value: { server } })],
  join: (target, sponsor) => [enterStep(target, sponsor)],

  stage: archiveSteps,
  // The new binary does it all when it starts.
  upgrade: () => [],

  retire: ({ node }) => (isControlPlane(node) ? [step("k3s:retire", { case: "k3sRetire", value: {} })] : []),
  forget: (sponsor, node, replaced) => {
    const value = { node: node.name, address: addressOf(sponsor, node), replaced };
    return [step(`kubernetes:forget:${node.name}`, { case: "k3sForget", value })];
  },
  reset: (surveyed) => [step("k3s:reset", { case: "k3sReset", value: resetScope(surveyed) })],

  backUp: (target) => runNowSteps(backupJob(target)),
  restore: restorePhases,
  // The server stops for it, and its member of etcd with it.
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

function enterStep(target: Target, sponsor?: Target): Step {
  const value = {
    server: isControlPlane(target.node),
    first: !sponsor,
    config: yamlDocuments(entryConfig(target, sponsor)),
    timeoutSeconds: kubernetesOf(target.plan).readyTimeout,
    reset: resetScope(target),
  };
  return step("k3s:enter", { case: "k3sEnter", value });
}

function resetScope({ plan }: Surveyed): { kubeletData: string[]; backupFolder: string } {
  return { kubeletData: kubeletLeftovers(plan), backupFolder: kubernetesOf(plan).etcd.backup.folder };
}
