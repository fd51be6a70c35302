import { create } from "@bufbuild/protobuf";
import { etcdPlacement, hasEtcdRole, isCoreNode, runsEtcd } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { Plan } from "../../plan/plan.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { type EtcdAccess, EtcdAccessSchema } from "../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { ETCD_FOLDER } from "../../shared/product.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { step } from "../core/steps.ts";
import { addressOf, type Target } from "../core/target.ts";
import { isK3s } from "../distributions/k3s/unit.ts";

/** No two of these are disturbed at a time. An adopted cluster's etcd members count, though kkctl does not run them. */
export function holdsQuorum({ plan, node }: Pick<Target, "plan" | "node">): boolean {
  return isCoreNode(plan, node) || (plan.adopted !== undefined && hasEtcdRole(node));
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

/** Comes just before a restart of the node's member of etcd, if it has one. */
export function quorumCheckSteps(target: Target): Step[] {
  const { plan, node } = target;
  if (!runsEtcd(plan, node)) return [];
  const member = isK3s(plan.spec)
    ? ({ case: "k3sNode", value: node.name } as const)
    : ({ case: "etcd", value: etcdAccess(target, node) } as const);
  const value = { member, timeoutSeconds: plan.spec.rollout.healthTimeout };
  return [step("etcd:quorum", { case: "quorumCheck", value })];
}
