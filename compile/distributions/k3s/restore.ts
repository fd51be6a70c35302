import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import { hasFeature } from "../../../shared/agent-features.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Blob } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { K3S_AGENT_UNIT } from "../../../shared/k3s.ts";
import type { RestorePhase } from "../../core/distribution.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import { step } from "../../core/steps.ts";
import type { Target } from "../../core/target.ts";
import { entryConfig } from "./config.ts";
import { runningStep } from "./unit.ts";

/** The phases of a restore on k3s. The other servers keep their data until the first one serves the snapshot. */
export function restorePhases(snapshot: Blob): RestorePhase[] {
  const firstOf = (target: Target): Target => ({
    ...target,
    node: target.plan.spec.nodes.find(isControlPlane) ?? target.node,
  });
  const isFirst = (target: Target): boolean => firstOf(target).node === target.node;
  const enter = (target: Target, primary?: Target): Step[] => {
    if (!primary) refuseS3WithOldAgent(target);
    const value = { snapshot: primary ? undefined : snapshot, config: yamlDocuments(entryConfig(target, primary)) };
    return [step("k3s:restore", { case: "k3sRestore", value }), runningStep(target, true)];
  };
  return [
    { name: "stop", steps: (target) => (isControlPlane(target.node) ? [runningStep(target, false)] : []) },
    { name: "restore", steps: (target) => (isFirst(target) ? enter(target) : []) },
    {
      name: "rejoin",
      steps: (target) => (isControlPlane(target.node) && !isFirst(target) ? enter(target, firstOf(target)) : []),
    },
    { name: "refresh", steps: (target) => (isControlPlane(target.node) ? [] : [restartStep(target)]) },
  ];
}

/** Refuses a restore that an old agent cannot finish, which would otherwise fail only once every server had stopped. */
function refuseS3WithOldAgent({ plan, node, facts }: Target): void {
  const { agentConfig, serverConfig } = kubernetesOf(plan).k3s;
  if (!{ ...agentConfig, ...serverConfig }["etcd-s3"] || hasFeature(facts, "k3s-restore-beside-s3")) return;
  throw new KkError({
    code: "host-unsupported",
    message: "the node's agent is too old to restore a k3s that saves its snapshots in S3",
    remedy: "Run `kkctl agent upgrade`.",
    nodes: [node.name],
  });
}

/** Restarts a k3s agent, whose kubelet would otherwise wait for revisions that etcd has yet to reach again. */
function restartStep({ plan }: Target): Step {
  const argv = ["systemctl", "restart", K3S_AGENT_UNIT];
  const value = { name: "restart k3s", argv, timeoutSeconds: kubernetesOf(plan).readyTimeout };
  return step("k3s:restart", { case: "command", value });
}
