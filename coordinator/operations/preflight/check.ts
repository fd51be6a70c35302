import { create } from "@bufbuild/protobuf";
import type { preflightCodes } from "../../../shared/error-codes.ts";
import type { ProblemInit } from "../../../shared/errors.ts";
import { type HostFacts, HostFactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { etcdPlacement } from "../../compile/etcd/placement.ts";
import { apiServerPort, balancerOf } from "../../compile/kubernetes/endpoint.ts";
import { addressOf, hasJoined, inCluster, isControlPlane, type Target } from "../../compile/target.ts";
import type { Plan } from "../../plan/plan.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";

/** A problem that `preflight.ignore` can name. */
export type Finding = ProblemInit & { readonly code: keyof typeof preflightCodes };

/** A node that runs a kubelet, or is about to. */
export interface Member {
  readonly target: Target;
  readonly name: string;
  readonly address: string;
  readonly controlPlane: boolean;
  readonly joined: boolean;
  readonly host: HostFacts;
}

export interface Cluster {
  readonly plan: Plan;
  readonly kubernetes: KubernetesSpec;
  readonly members: readonly Member[];
  readonly apiPort: number;
  /** Each worker has an HAProxy on the API server's port. */
  readonly localBalancer: boolean;
  readonly stackedEtcd: boolean;
}

/** Undefined where there is no cluster to check. */
export function clusterOf(targets: readonly Target[]): Cluster | undefined {
  const plan = targets[0]?.plan;
  if (!plan?.spec.kubernetes) return undefined;
  const members = targets.filter(({ node }) => inCluster(plan, node)).map(memberOf);
  return {
    plan,
    kubernetes: plan.spec.kubernetes,
    members,
    apiPort: apiServerPort(plan),
    localBalancer: balancerOf(plan) === "haproxy",
    stackedEtcd: etcdPlacement(plan) === "stacked",
  };
}

function memberOf(target: Target): Member {
  const { node, facts } = target;
  return {
    target,
    name: node.name,
    address: addressOf(target, node),
    controlPlane: isControlPlane(node),
    joined: hasJoined(target),
    host: facts.host ?? create(HostFactsSchema),
  };
}
