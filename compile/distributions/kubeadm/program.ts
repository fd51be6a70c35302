import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { inCluster, isControlPlane } from "../../../plan/model/nodes.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { KUBELET_UNIT, PROGRAM_FOLDER } from "../../../shared/kubeadm.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import { apiServerPort } from "../../cluster/endpoint.ts";
import type { Artifact } from "../../core/artifact.ts";
import type { Plan } from "../../core/plan.ts";
import { fileStep } from "../../core/steps.ts";
import { addressOf, archOfNode, blobOf, type Surveyed, type Target } from "../../core/target.ts";

/** The Kubernetes programs that a node gets. A node that runs only etcd has kubeadm for its certificates. */
export function programsOf({ plan, node }: Surveyed): string[] {
  return ["kubeadm", ...(inCluster(plan, node) ? ["kubelet"] : []), ...(isControlPlane(node) ? ["kubectl"] : [])];
}

export function binary(surveyed: Surveyed, program: string): Artifact {
  const version = formatVersion(kubernetesOf(surveyed.plan).version);
  const key = `dl.k8s.io/release/${version}/bin/linux/${archOfNode(surveyed)}/${program}`;
  return { key, checksumKey: `${key}.sha256` };
}

export function binaryStep(target: Target, program: string): Step {
  return fileStep(`${PROGRAM_FOLDER}/${program}`, blobOf(target, binary(target, program).key), {
    mode: 0o755,
    restart: program === "kubelet" ? [KUBELET_UNIT] : [],
    source: target.plan.locate("kubernetes", "version"),
  });
}

/** How a step finds a control plane's own API server and static pods. */
export function controlPlaneAccess(target: Target): { node: string; address: string; port: number } {
  return { node: target.node.name, address: addressOf(target, target.node), port: apiServerPort(target.plan) };
}

export function usesV1beta4(plan: Plan): boolean {
  return atLeast(kubernetesOf(plan).version, 1, 31);
}

export function kubeadmHeader(plan: Plan, kind: string): { apiVersion: string; kind: string } {
  return { apiVersion: `kubeadm.k8s.io/${usesV1beta4(plan) ? "v1beta4" : "v1beta3"}`, kind };
}
