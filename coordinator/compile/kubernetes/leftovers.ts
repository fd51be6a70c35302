import { KUBELET_ENTRIES, KUBELET_FOLDER } from "../../../shared/kubeadm.ts";
import type { Plan } from "../../plan/plan.ts";
import { kubernetesOf } from "./spec.ts";

/** What a reset removes. The kubelet's folder may be a whole disk, or a link to one, with other things on it. */
export function kubeletLeftovers(plan: Plan): string[] {
  const { dataDir } = kubernetesOf(plan).kubelet;
  // It keeps its certificates in the usual folder wherever its data is. There the agent takes only what it knows.
  return [...KUBELET_ENTRIES.map((name) => `${dataDir}/${name}`), `${KUBELET_FOLDER}/pki`, KUBELET_FOLDER];
}
