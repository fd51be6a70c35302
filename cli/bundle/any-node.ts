import { planFromInput } from "../../coordinator/plan/index.ts";
import type { LoadedPlan } from "../plan/index.ts";

/** What a node needs does not depend on where it is, so a plan with no nodes yet is given one. */
export function withAnyNode(loaded: LoadedPlan): LoadedPlan {
  if (loaded.plan.spec.nodes.length > 0) return loaded;
  const document = JSON.parse(loaded.input.document);
  const { kubernetes } = loaded.plan.spec;
  const roles = kubernetes ? ["control-plane", "worker", ...(kubernetes.etcd.systemd ? ["etcd"] : [])] : [];
  document.spec.nodes = [{ name: "any", address: "192.0.2.1", roles }];
  return { ...loaded, plan: planFromInput({ ...loaded.input, document: JSON.stringify(document) }) };
}
