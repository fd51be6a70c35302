import { create } from "@bufbuild/protobuf";
import { runsEtcdApart } from "../../plan/model/etcd.ts";
import { inCluster, pullsImages } from "../../plan/model/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import { type Command, CommandSchema } from "../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { environmentSecrets } from "../../shared/redact.ts";
import { etcdReadyStep, quorumCheckSteps } from "../cluster/etcd.ts";
import { nodeReadyStep } from "../cluster/node-steps.ts";
import { distributionOf } from "../core/plan.ts";
import { socketForAgent } from "../core/runtime.ts";
import { step } from "../core/steps.ts";
import { changesKubernetesVersion, type Surveyed, selects, type Target } from "../core/target.ts";
import { stepsOf } from "../node.ts";
import { type NodeWork, situationOf, stopsPods } from "./work.ts";

export function hookSteps(target: Target, when: "before" | "after"): Step[] {
  const { plan } = target;
  return plan.spec.hooks[when].flatMap(({ name, run: argv, unless, timeout, env, select }, index) => {
    if (!selects(select, target)) return [];
    const value = { name, argv, unless, timeoutSeconds: timeout, env: { KKCTL_NODE: target.node.name, ...env } };
    return [step(`hook:${when}:${name}`, { case: "command", value }, { source: plan.locate("hooks", when, index) })];
  });
}

export function checksOf(surveyed: Surveyed, checks = surveyed.plan.spec.checks): Command[] {
  const { before, after } = surveyed.plan.spec.hooks;
  const hooks = hasFeature(surveyed.facts, "debts") ? [...before, ...after] : [];
  const secrets = hooks.filter(({ select }) => selects(select, surveyed)).flatMap(({ env }) => environmentSecrets(env));
  return checks
    .filter(({ select }) => selects(select, surveyed))
    .map(({ name, run: argv, timeout }) => create(CommandSchema, { name, argv, timeoutSeconds: timeout, secrets }));
}

/** The node's `before` hooks. A new member of etcd gets none here, as it ran them before it started. */
export function openingSteps(target: Target): Step[] {
  return runsEtcdApart(target.plan, target.node) && !target.facts.kubernetes?.etcdMember
    ? []
    : hookSteps(target, "before");
}

/** A node's whole program between its hooks, and then the proof that the node is well. */
export function guardedSteps(work: NodeWork): Step[] {
  const { target } = work;
  const { plan, node } = target;
  const ready = inCluster(plan, node) ? [nodeReadyStep(target, plan.spec.rollout.healthTimeout)] : [];
  // An upgrade that ended after it replaced the kubelet has left only a debt to show for it.
  const mayBeUpgraded = situationOf(work) === "upgrading" || target.facts.debt !== undefined;
  const upgraded = (mayBeUpgraded && plan.distribution?.awaitUpgrade?.(target)) || [];
  const program = [...openingSteps(target), ...stepsOf(work.program), ...closingSteps(work)];
  return [...quorumSteps(work), ...program, ...ready, ...upgraded];
}

/** The node's `after` hooks, and then the checks of its health. */
export function closingSteps({ target, program, changes }: NodeWork): Step[] {
  const running = stepsOf(program).flatMap(({ kind }) =>
    kind.case === "service" && kind.value.running ? [kind.value.unit] : [],
  );
  const restarts = changes.flatMap((change) => change.restarts);
  return [...hookSteps(target, "after"), ...healthSteps(target, running, restarts)];
}

/** The checks that these units and the node's own stay up, that the plan's checks pass, and that its etcd serves. */
export function healthSteps(target: Target, running: readonly string[], restarts: readonly string[] = []): Step[] {
  const etcd = runsEtcdApart(target.plan, target.node) ? [etcdReadyStep(target)] : [];
  return [...serviceHealthSteps(target, running, restarts), ...etcd];
}

/** A quorum check, if the change restarts etcd. Another member's agent may answer while its etcd is down. */
function quorumSteps(work: NodeWork): Step[] {
  const { target, changes } = work;
  const services = target.plan.distribution?.etcdServices ?? [];
  const restartsEtcd = changes.some(({ restarts }) => restarts.some((name) => services.includes(name)));
  // A new release of the kubelet can restart its static pods.
  const mayRestartPod =
    (changesKubernetesVersion(target) || stopsPods(work)) && !runsEtcdApart(target.plan, target.node);
  return restartsEtcd || mayRestartPod ? quorumCheckSteps(target) : [];
}

function serviceHealthSteps(target: Target, running: readonly string[], restarts: readonly string[]): Step[] {
  const { plan, node } = target;
  const units = [...new Set([...running, ...(inCluster(plan, node) ? distributionOf(plan).units(node) : [])])];
  const restarted = [...new Set(restarts)].filter(
    (name) => !plan.distribution?.staticPods.includes(name) && !units.includes(name),
  );
  const checks = checksOf(target);
  const cri = pullsImages(plan, node);
  if (!cri && units.length + restarted.length + checks.length === 0) return [];
  const value = {
    units,
    restarted,
    cri,
    criSocket: socketForAgent(plan.runtime),
    checks,
    timeoutSeconds: plan.spec.rollout.healthTimeout,
  };
  return [step("health", { case: "health", value })];
}
