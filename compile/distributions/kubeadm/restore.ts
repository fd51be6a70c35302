import { create } from "@bufbuild/protobuf";
import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { runsEtcd, runsEtcdApart } from "../../../plan/model/etcd.ts";
import { inCluster, isControlPlane } from "../../../plan/model/nodes.ts";
import type { PlanNode } from "../../../plan/schema/nodes.ts";
import type { Blob } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { type EtcdUnpack, EtcdUnpackSchema } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { ETCD_UNIT } from "../../../shared/product.ts";
import { atLeast } from "../../../shared/values/version.ts";
import { apiServerPort } from "../../cluster/endpoint.ts";
import { etcdReadyStep, etcdUrl } from "../../cluster/etcd.ts";
import type { Artifact } from "../../core/artifact.ts";
import type { RestorePhase } from "../../core/distribution.ts";
import { serviceStep, step } from "../../core/steps.ts";
import { addressOf, type Target } from "../../core/target.ts";
import { etcdProgram, etcdRelease, etcdVersion } from "./etcd.ts";
import { kubeadmImageSettings } from "./images.ts";

// This takes etcd far above any revision that a client has seen, so that every watch ends and every cache is refilled.
const REVISION_BUMP = 1_000_000_000;

/**
 * The phases of a restore on kubeadm. Every member is unpacked before anything stops, and every API server is stopped
 * before any member changes.
 */
export function restorePhases(snapshot: Blob, runId: string, releases?: ReadonlyMap<string, Blob>): RestorePhase[] {
  const ifMember = (target: Target, steps: Step[]): Step[] => (runsEtcd(target.plan, target.node) ? steps : []);
  const dataDir = ({ plan }: Target): string => kubernetesOf(plan).etcd.dataDir;
  const unit = ({ plan, node }: Target, running: boolean): Step[] =>
    runsEtcdApart(plan, node) ? [serviceStep(ETCD_UNIT, running)] : [];
  return [
    {
      name: "unpack",
      steps: (target) =>
        runsEtcd(target.plan, target.node)
          ? [unpackStep(target, snapshot, runId, releases?.get(target.node.name))]
          : [],
    },
    {
      name: "stop",
      steps: ({ node }) =>
        isControlPlane(node) ? [step("kubeadm:stop", { case: "stopControlPlane", value: {} })] : [],
    },
    {
      name: "swap",
      steps: (target) =>
        ifMember(target, [
          ...unit(target, false),
          step("etcd:swap", { case: "etcdSwap", value: { dataDir: dataDir(target) } }),
        ]),
    },
    {
      name: "start",
      steps: (target) => [
        ...unit(target, true),
        ...(isControlPlane(target.node) ? [serviceStep(KUBELET_UNIT, true)] : []),
        ...ifMember(target, [etcdReadyStep(target)]),
        ...(isControlPlane(target.node) ? [apiReadyStep(target)] : []),
      ],
    },
    { name: "refresh", steps: refreshSteps },
  ];
}

/**
 * The release of etcd that a stacked member needs for a restore, if any. The images of 3.6 that Kubernetes built
 * itself, up to 3.6.4-0, have no program that can restore.
 */
export function restoreRelease(target: Target): Artifact | undefined {
  const { plan, node, resolved } = target;
  if (!runsEtcd(plan, node) || runsEtcdApart(plan, node)) return undefined;
  return /^3\.6\.[0-4]-\d+$/.test(kubeadmImageSettings(plan, resolved).etcd.imageTag) ? etcdRelease(target) : undefined;
}

function bumpsRevision({ plan }: Target): boolean {
  return atLeast(etcdVersion(plan), 3, 5, 10);
}

function unpackStep(target: Target, snapshot: Blob, token: string, release: Blob | undefined): Step {
  const members = target.plan.spec.nodes.filter((member) => runsEtcd(target.plan, member));
  return step("etcd:unpack", { case: "etcdUnpack", value: unpackOf(target, members, { snapshot, release }, token) });
}

/** How the target unpacks a snapshot, as one of the members of a new etcd. */
export function unpackOf(
  target: Target,
  members: readonly PlanNode[],
  { snapshot, release }: { readonly snapshot?: Blob; readonly release?: Blob },
  token: string,
): EtcdUnpack {
  const { plan, node, resolved } = target;
  const apart = runsEtcdApart(plan, node);
  // Most images of 3.5 lack etcdutl, and 3.6's etcdctl cannot restore.
  const tool = atLeast(etcdVersion(plan), 3, 6) ? "etcdutl" : "etcdctl";
  const argv = [
    ...[apart && !release ? etcdProgram(target, tool) : tool, "snapshot", "restore", `--name=${node.name}`],
    `--initial-advertise-peer-urls=${etcdUrl(target, node, "peer")}`,
    `--initial-cluster=${members.map((member) => `${member.name}=${etcdUrl(target, member, "peer")}`).join(",")}`,
    `--initial-cluster-token=${token}`,
    ...(bumpsRevision(target) ? [`--bump-revision=${REVISION_BUMP}`, "--mark-compacted"] : []),
  ];
  const { imageRepository, imageTag } = kubeadmImageSettings(plan, resolved).etcd;
  const image = apart || release ? "" : `${imageRepository}/etcd:${imageTag}`;
  return create(EtcdUnpackSchema, { snapshot, dataDir: kubernetesOf(plan).etcd.dataDir, argv, image, release });
}

function apiReadyStep(target: Target): Step {
  const value = { address: addressOf(target, target.node), port: apiServerPort(target.plan) };
  return step("kubeadm:ready", { case: "serverReady", value: { access: { case: "api", value } } });
}

/**
 * Restarts a worker's kubelet. A node's status is now the snapshot's, and its kubelet would not report again for five
 * minutes or more. Without the bump, it would also wait for revisions that etcd has yet to reach again.
 */
export function refreshSteps(target: Target): Step[] {
  if (!inCluster(target.plan, target.node) || isControlPlane(target.node)) return [];
  const value = { name: "restart-kubelet", argv: ["systemctl", "restart", KUBELET_UNIT], timeoutSeconds: 180 };
  return [step("kubelet:restart", { case: "command", value })];
}
