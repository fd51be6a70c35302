import type { Plan } from "../plan/plan.ts";
import type { KubernetesSpec } from "../plan/schema/kubernetes.ts";
import { sparingWhatWasFound } from "./adoption/distribution.ts";
import type { Distribution } from "./distribution.ts";
import { k3s } from "./k3s/index.ts";
import { kubeadm } from "./kubeadm/index.ts";
import { kubernetesOf } from "./kubernetes/spec.ts";

const distributions: Record<KubernetesSpec["distribution"], Distribution> = {
  kubeadm: sparingWhatWasFound(kubeadm),
  k3s,
};

export function distributionOf(plan: Plan): Distribution {
  return distributions[kubernetesOf(plan).distribution];
}
