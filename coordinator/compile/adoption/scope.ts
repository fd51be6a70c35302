import type { Surveyed } from "../target.ts";

/** It tells a node that has been adopted from one that is about to be, and goes when kkctl lets go of the node. */
export const MARKER = "/etc/kubernetes/kkctl/adopted";

/** Something other than kkctl brought the node into a kubeadm cluster, so Kubernetes on it is not kkctl's to change. */
export function isAdopted({ facts: { kubernetes } }: Pick<Surveyed, "facts">): boolean {
  return kubernetes?.joined === true && !kubernetes.managed && !kubernetes.k3s;
}

export function isMarked({ facts }: Pick<Surveyed, "facts">): boolean {
  return facts.owned.includes(`file:${MARKER}`);
}
