import { K3S_DATA } from "../../../shared/k3s.ts";
import { isK3s } from "../../compile/k3s/scope.ts";
import type { Plan } from "../../plan/plan.ts";

const CLUSTER_PROGRAMS = ["conntrack", "socat", "iptables", "ip", "kubeadm", "runc", "crictl", "openssl", "curl"];

export function dataFolders({ spec }: Plan): { containerd: string; kubelet?: string; etcd?: string } {
  if (isK3s(spec)) return { containerd: K3S_DATA, kubelet: spec.kubernetes?.kubelet.dataDir };
  return {
    containerd: spec.containerd?.dataDir ?? "/var/lib/containerd",
    kubelet: spec.kubernetes?.kubelet.dataDir,
    etcd: spec.kubernetes?.etcd.dataDir,
  };
}

/** What preflight and the compiler need to know of each node, beyond the facts that always come. */
export function factsRequest(plan: Plan): { programs: string[]; folders: string[] } {
  if (!plan.spec.kubernetes) return { programs: ["runc"], folders: [] };
  return { programs: [...CLUSTER_PROGRAMS, "NetworkManager"], folders: Object.values(dataFolders(plan)) };
}
