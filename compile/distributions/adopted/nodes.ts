import { inCluster, isControlPlane } from "../../../plan/model/nodes.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { ADOPTED_MARKER, KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { maintenanceSteps } from "../../cluster/maintenance.ts";
import { kubeletLeftovers } from "../../cluster/node-steps.ts";
import type { Distribution } from "../../core/distribution.ts";
import { fileStep, step } from "../../core/steps.ts";
import type { Surveyed } from "../../core/target.ts";

/** Something other than kkctl brought the node into a kubeadm cluster, so Kubernetes on it is not kkctl's to change. */
export function isAdopted({ facts: { kubernetes } }: Pick<Surveyed, "facts">): boolean {
  return kubernetes?.joined === true && !kubernetes.managed && !kubernetes.k3s;
}

export function isMarked({ facts }: Pick<Surveyed, "facts">): boolean {
  return facts.owned.includes(`file:${ADOPTED_MARKER}`);
}

const NOTICE = "kkctl has adopted this node. It leaves the kubelet and the control plane as it found them.\n";

/** kubeadm, but for what was there before kkctl. Nodes that join later are kkctl's own in every way. */
export function sparingWhatWasFound(kubeadm: Distribution): Distribution {
  const isForeignEtcd = ({ plan, node }: Surveyed): boolean => plan.adopted !== undefined && !inCluster(plan, node);
  const isSpared = (surveyed: Surveyed): boolean => isAdopted(surveyed) || isForeignEtcd(surveyed);
  return {
    ...kubeadm,
    artifacts: (surveyed) => (isSpared(surveyed) ? [] : kubeadm.artifacts(surveyed)),
    install: (target) => (isSpared(target) ? [] : kubeadm.install(target)),
    settle: (target) => {
      if (!isSpared(target)) return kubeadm.settle(target);
      return isAdopted(target) ? [fileStep(ADOPTED_MARKER, NOTICE), ...maintenanceSteps(target)] : [];
    },
    configureCluster: (sponsor) => (sponsor.plan.adopted ? [] : kubeadm.configureCluster(sponsor)),
    retire: (surveyed) => (isAdopted(surveyed) && !isControlPlane(surveyed.node) ? workerRemoval(surveyed) : []),
    forget: (sponsor, node, replaced) => {
      const roles = sponsor.plan.adopted ? node.roles.filter((role) => role !== "etcd") : node.roles;
      return kubeadm.forget(sponsor, { ...node, roles }, replaced);
    },
    reset: (surveyed) => (isAdopted(surveyed) ? [] : kubeadm.reset(surveyed)),
  };
}

/** Only a removal by name clears an adopted node. Its kubelet would otherwise register it again. */
function workerRemoval({ plan }: Surveyed): Step[] {
  const disable = { name: "disable the kubelet", argv: ["systemctl", "disable", KUBELET_UNIT], timeoutSeconds: 60 };
  const folders = [...kubeletLeftovers(plan), "/var/lib/cni"];
  return [
    step("kubelet:disable", { case: "command", value: disable }),
    step("kubernetes:reset", { case: "kubernetesReset", value: { folders, adopted: true } }),
  ];
}
