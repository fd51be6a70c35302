import { K3S_AGENT_UNIT, K3S_SERVER_UNIT, K3S_SOCKET } from "../../../shared/k3s.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { isControlPlane } from "../target.ts";

export function isK3s({ kubernetes }: Pick<Spec, "kubernetes">): boolean {
  return kubernetes?.distribution === "k3s";
}

/** k3s runs flannel itself, with its own CNI programs. */
export function hasOwnFlannel(spec: Pick<Spec, "kubernetes">): boolean {
  return isK3s(spec) && spec.kubernetes?.network.plugin === "flannel";
}

/** Empty means the usual socket of containerd. */
export function criSocketOf(spec: Spec): string {
  return isK3s(spec) ? K3S_SOCKET : "";
}

export function unitOf(node: PlanNode): string {
  return isControlPlane(node) ? K3S_SERVER_UNIT : K3S_AGENT_UNIT;
}
