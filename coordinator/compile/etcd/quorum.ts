import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { isK3s } from "../k3s/scope.ts";
import { step } from "../steps.ts";
import type { Target } from "../target.ts";
import { etcdAccess, runsEtcd } from "./placement.ts";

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
