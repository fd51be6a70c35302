import { memoised } from "../../shared/collections.ts";
import { KkError } from "../../shared/errors.ts";
import type { ValidPlan } from "../plan.ts";
import type { Spec } from "../schema/document.ts";
import type { PlanNode } from "../schema/nodes.ts";
import { poolsOf, setsAny } from "./pools.ts";

/** Whether the node runs a kubelet. */
export function inCluster(plan: ValidPlan, node: PlanNode): boolean {
  return plan.spec.kubernetes !== undefined && node.roles.some((role) => role === "control-plane" || role === "worker");
}

/** Whether the node has any part in the cluster, be it only etcd. */
export function servesCluster(plan: ValidPlan, node: PlanNode): boolean {
  return inCluster(plan, node) || (plan.spec.kubernetes !== undefined && node.roles.includes("etcd"));
}

export function isControlPlane(node: Pick<PlanNode, "roles">): boolean {
  return node.roles.includes("control-plane");
}

/**
 * Whether kkctl sets the node up to pull images. That holds for the nodes of a cluster, and for all nodes of a plan
 * that has no cluster but has settings for pulls.
 */
export function pullsImages(plan: ValidPlan, node: PlanNode): boolean {
  const { kubernetes, containerd, registries, mirrors, images, proxy, offline } = plan.spec;
  if (kubernetes) return inCluster(plan, node);
  if (poolsOf(plan.spec, node).some((pool) => setsAny(pool.containerd))) return true;
  const settings = [...Object.keys(registries), ...Object.keys(mirrors), ...images.prepull];
  if (plan.spec.runtime !== undefined) return true;
  return offline || settings.length > 0 || (containerd ?? images.registry ?? proxy?.http ?? proxy?.https) !== undefined;
}

const byName = new WeakMap<readonly PlanNode[], ReadonlyMap<string, PlanNode>>();

/** Finds a node without a search, for work that is done for every node. */
export function nodeNamed({ nodes }: Spec, name: string): PlanNode | undefined {
  return memoised(byName, nodes, () => new Map(nodes.map((node) => [node.name, node]))).get(name);
}

export function registryNodes({ nodes }: Spec): PlanNode[] {
  return nodes.filter(({ roles }) => roles.includes("registry"));
}

/** The first node of the plan's own registry, if it has one. */
export function registryNode(spec: Spec): PlanNode | undefined {
  return registryNodes(spec)[0];
}

/** The nodes that match any term of `--limit`: a name, `role=ROLE` or `LABEL=VALUE`. */
export function nodesInScope(plan: ValidPlan, limit: readonly string[]): readonly PlanNode[] {
  if (limit.length === 0) return plan.spec.nodes;
  const chosen = new Set(limit.flatMap((term) => matching(plan, term)));
  return plan.spec.nodes.filter((node) => chosen.has(node));
}

function matching(plan: ValidPlan, term: string): PlanNode[] {
  const [, key, value] = /^([^=]+)=(.*)$/.exec(term) ?? [];
  const found = plan.spec.nodes.filter(({ name, roles, labels }) =>
    key === undefined
      ? name === term
      : labels[key] === value || (key === "role" && roles.some((role) => role === value)),
  );
  if (found.length > 0) return found;
  throw new KkError({
    code: "usage",
    message: `--limit ${term} matches no node of the plan`,
    remedy: "Give a node's name, role=ROLE or LABEL=VALUE.",
  });
}
