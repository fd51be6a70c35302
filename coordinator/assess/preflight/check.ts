import { create } from "@bufbuild/protobuf";
import { apiServerPort, balancerOf } from "../../../compile/cluster/endpoint.ts";
import { isEtcdMember } from "../../../compile/cluster/etcd.ts";
import type { Plan } from "../../../compile/core/plan.ts";
import { addressOf, hasJoined, type Target } from "../../../compile/core/target.ts";
import { runsEtcd, runsEtcdApart } from "../../../plan/model/etcd.ts";
import { inCluster, isControlPlane } from "../../../plan/model/nodes.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import type { preflightCodes } from "../../../shared/error-codes.ts";
import type { ProblemInit } from "../../../shared/errors.ts";
import { type HostFacts, HostFactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";

/** A problem that `preflight.ignore` can name. */
export type Finding = ProblemInit & { readonly code: keyof typeof preflightCodes };

/** A node that runs a kubelet or etcd, or is about to. */
export interface ClusterNode {
  readonly target: Target;
  readonly name: string;
  readonly address: string;
  readonly controlPlane: boolean;
  readonly kubelet: boolean;
  readonly joined: boolean;
  /** The node's state in etcd, if kkctl runs a member there. Under systemd, a member joins before its node. */
  readonly etcd?: "joining" | "joined";
  readonly host: HostFacts;
}

export interface Cluster {
  readonly plan: Plan;
  readonly kubernetes: KubernetesSpec;
  /** The nodes with a kubelet. */
  readonly members: readonly ClusterNode[];
  /** The members, and the nodes that run only etcd. */
  readonly peers: readonly ClusterNode[];
  readonly apiPort: number;
  /** Whether each worker has an HAProxy on the API server's port. */
  readonly localBalancer: boolean;
}

/** The cluster that these nodes form, or undefined if the plan has none. */
export function clusterOf(targets: readonly Target[]): Cluster | undefined {
  const plan = targets[0]?.plan;
  if (!plan?.spec.kubernetes) return undefined;
  const peers = targets.filter(({ node }) => inCluster(plan, node) || runsEtcd(plan, node)).map(memberOf);
  return {
    plan,
    kubernetes: plan.spec.kubernetes,
    members: peers.filter(({ kubelet }) => kubelet),
    peers,
    apiPort: apiServerPort(plan),
    localBalancer: balancerOf(plan) === "haproxy",
  };
}

function memberOf(target: Target): ClusterNode {
  const { plan, node, facts } = target;
  const kubelet = inCluster(plan, node);
  const inEtcd = runsEtcdApart(plan, node) ? isEtcdMember(target) : hasJoined(target);
  return {
    target,
    name: node.name,
    address: addressOf(target, node),
    controlPlane: isControlPlane(node),
    kubelet,
    joined: kubelet ? hasJoined(target) : inEtcd,
    etcd: runsEtcd(plan, node) ? (inEtcd ? "joined" : "joining") : undefined,
    host: facts.host ?? create(HostFactsSchema),
  };
}
