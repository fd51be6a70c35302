import { ADOPTED_MARKER } from "../../../shared/kubeadm.ts";
import type { Surveyed } from "../target.ts";

/** Something other than kkctl brought the node into a kubeadm cluster, so Kubernetes on it is not kkctl's to change. */
export function isAdopted({ facts: { kubernetes } }: Pick<Surveyed, "facts">): boolean {
  return kubernetes?.joined === true && !kubernetes.managed && !kubernetes.k3s;
}

export function isMarked({ facts }: Pick<Surveyed, "facts">): boolean {
  return facts.owned.includes(`file:${ADOPTED_MARKER}`);
}
