import { create } from "@bufbuild/protobuf";
import { type EtcdAccess, EtcdAccessSchema } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ETCD_FOLDER } from "../../../shared/product.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { Plan } from "../../plan/plan.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { addressOf, isControlPlane, type Target } from "../target.ts";

export type Placement = "stacked" | "dedicated" | "external";

// Asked for each node of plans that may have thousands.
const placements = new WeakMap<Spec, Placement>();

/** Without `etcd.systemd`, giving the `etcd` role to exactly the control planes is the same as giving it to none. */
export function etcdPlacement({ spec }: Pick<Plan, "spec">): Placement {
  let placement = placements.get(spec);
  if (!placement) {
    const { nodes, kubernetes } = spec;
    const apart = nodes.some(hasEtcdRole) && nodes.some((node) => hasEtcdRole(node) !== isControlPlane(node));
    placement = kubernetes?.etcd.external ? "external" : apart || kubernetes?.etcd.systemd ? "dedicated" : "stacked";
    placements.set(spec, placement);
  }
  return placement;
}

function hasEtcdRole(node: PlanNode): boolean {
  return node.roles.includes("etcd");
}

export function runsEtcd(plan: Plan, node: PlanNode): boolean {
  return runsEtcdApart(plan, node) || (isControlPlane(node) && etcdPlacement(plan) === "stacked");
}

/** Control planes and the etcd members that kkctl runs: they hold the cluster's keys. */
export function isCoreNode(plan: Plan, node: PlanNode): boolean {
  return isControlPlane(node) || runsEtcdApart(plan, node);
}

/** No two of these are disturbed at a time. An adopted cluster's etcd members count, though kkctl does not run them. */
export function holdsQuorum({ plan, node }: Pick<Target, "plan" | "node">): boolean {
  return isCoreNode(plan, node) || (plan.adopted !== undefined && hasEtcdRole(node));
}

/** Whether the node runs etcd under systemd. */
export function runsEtcdApart(plan: Plan, node: PlanNode): boolean {
  return plan.spec.kubernetes !== undefined && hasEtcdRole(node) && etcdPlacement(plan) === "dedicated";
}

export function etcdUrl(target: Target, member: PlanNode, kind: "client" | "peer"): string {
  return `https://${formatHostPort({ host: addressOf(target, member), port: kind === "client" ? 2379 : 2380 })}`;
}

/** kubeadm's certificate folder for etcd. */
export function etcdPki(plan: Plan): string {
  return etcdPlacement(plan) === "stacked" ? "/etc/kubernetes/pki" : `${ETCD_FOLDER}/pki`;
}

/** How the target's node reaches a member. */
export function etcdAccess(target: Target, member: PlanNode): EtcdAccess {
  const pki = etcdPki(target.plan);
  const client = isControlPlane(target.node) ? "apiserver-etcd-client" : "etcd/healthcheck-client";
  return create(EtcdAccessSchema, {
    url: etcdUrl(target, member, "client"),
    caFile: `${pki}/etcd/ca.crt`,
    certFile: `${pki}/${client}.crt`,
    keyFile: `${pki}/${client}.key`,
  });
}
