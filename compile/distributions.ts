import { kubernetesOf } from "../plan/model/cluster.ts";
import type { Plan } from "../plan/plan.ts";
import type { KubernetesSpec } from "../plan/schema/kubernetes.ts";
import type { Distribution } from "./core/distribution.ts";
import { sparingWhatWasFound } from "./distributions/adopted/nodes.ts";
import { k3s } from "./distributions/k3s/index.ts";
import { kubeadm } from "./distributions/kubeadm/index.ts";

const distributions: Record<KubernetesSpec["distribution"], Distribution> = {
  kubeadm: sparingWhatWasFound(kubeadm),
  k3s,
};

export function distributionOf(plan: Plan): Distribution {
  return distributions[kubernetesOf(plan).distribution];
}
