import { create } from "@bufbuild/protobuf";
import { etcdPlacement, runsEtcd, runsEtcdApart } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { type EtcdAccess, EtcdAccessSchema } from "../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { ETCD_FOLDER } from "../../shared/product.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import { step } from "../core/steps.ts";
import { addressOf, type Surveyed, type Target } from "../core/target.ts";

export function etcdUrl(target: Target, member: PlanNode, kind: "client" | "peer"): string {
  return `https://${formatHostPort({ host: addressOf(target, member), port: kind === "client" ? 2379 : 2380 })}`;
}

/** kubeadm's certificate folder for etcd. */
export function etcdPki(plan: Pick<Plan, "spec">): string {
  return etcdPlacement(plan) === "stacked" ? "/etc/kubernetes/pki" : `${ETCD_FOLDER}/pki`;
}

/** The URL and the certificates with which the target reaches a member of etcd. */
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

/** Steps that check that etcd keeps its quorum while the node's member restarts. A node with no member gets none. */
export function quorumCheckSteps(target: Target): Step[] {
  const { plan, node } = target;
  if (!runsEtcd(plan, node)) return [];
  const value = { member: distributionOf(plan).quorumMember(target), timeoutSeconds: plan.spec.rollout.healthTimeout };
  return [step("etcd:quorum", { case: "quorumCheck", value })];
}

export function etcdReadyStep(target: Target): Step {
  const access = { case: "etcd", value: etcdAccess(target, target.node) } as const;
  return step("etcd:ready", { case: "serverReady", value: { access } });
}

/** Whether the node holds certificates of an etcd that runs apart: as a member, or as an API server. */
export function needsEtcdCertificates({ plan, node }: Surveyed): boolean {
  return runsEtcdApart(plan, node) || (isControlPlane(node) && etcdPlacement(plan) === "dedicated");
}

/** Whether the node has joined an etcd that runs under systemd. */
export function isEtcdMember({ plan, node, facts }: Surveyed): boolean {
  return runsEtcdApart(plan, node) && (facts.kubernetes?.etcdMember ?? false);
}
