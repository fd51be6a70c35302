import { runsEtcd, runsEtcdApart } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { quorumCheckSteps } from "../cluster/etcd.ts";
import { hostsSteps } from "../cluster/hosts-file.ts";
import { drainStep, nodeSettingsStep } from "../cluster/node-steps.ts";
import { distributionOf } from "../core/plan.ts";
import { planFor } from "../core/pools.ts";
import { moveOf } from "../core/runtime.ts";
import { blobsIn } from "../core/steps.ts";
import { changesKubernetesVersion, clusterNodes, holdsQuorum, type Target } from "../core/target.ts";
import { imageSteps } from "../images/planned.ts";
import type { GraphBuilder } from "./builder.ts";
import { guardedSteps } from "./guarded.ts";
import { workerWaves } from "./rollout.ts";
import { blobsFor, changedSteps, membershipOf, type NodeWork } from "./work.ts";

/**
 * Adds the tasks of an upgrade. None is revertible or budgeted: a failed upgrade halts, and the next apply resumes it.
 */
export function addUpgrade(
  graph: GraphBuilder,
  upgrading: readonly NodeWork[],
  primary: Target,
  revision: number,
  etcdSeed: Target | undefined,
): void {
  const distribution = distributionOf(primary.plan);
  const { rollout } = primary.plan.spec;

  graph.nextWave();
  for (const work of upgrading) {
    const steps = stagedMove(work) ?? [
      ...distribution.stage(work.target),
      ...changedSteps(work).filter((step) => step.kind.case === "image" || primary.plan.runtime.canStage(step)),
    ];
    graph.add(work.target.node, "stage", steps, { blobs: blobsFor(work) });
  }

  const controlPlanes = upgrading.filter(({ target }) => isControlPlane(target.node));
  // Control planes go in the plan's order, so the one that began to upgrade the cluster's settings also finishes that.
  const place = ({ target }: NodeWork): number => target.plan.spec.nodes.indexOf(target.node);
  const newVersion = controlPlanes
    .filter(({ target }) => changesKubernetesVersion(target))
    .sort((a, b) => place(a) - place(b));
  const begins = newVersion.some(({ target }) => target.node === primary.node) ? newVersion[0]?.target : undefined;
  const member = etcdSeed ?? (runsEtcd(primary.plan, primary.node) ? primary : undefined);
  if (member && newVersion.length > 0) {
    graph.nextWave();
    graph.add(member.node, "backup", distribution.backUp(member));
  }
  for (const { target } of newVersion) {
    graph.nextWave();
    const steps = distribution.upgrade(target, target === begins);
    const restartsEtcd = steps.length > 0 && !runsEtcdApart(target.plan, target.node);
    graph.add(target.node, "upgrade", [...(restartsEtcd ? quorumCheckSteps(target) : []), ...steps], {
      towardRevision: revision,
      blobs: steps.flatMap(blobsIn),
    });
  }

  const isMove = upgrading.some(({ target }) => moveOf(target));
  const workers = workerWaves(upgrading, isMove ? { ...rollout, canary: { count: 0 }, batch: { count: 1 } } : rollout);
  const voters = upgrading.filter(({ target }) => holdsQuorum(target));
  const [ofVoters, ofWorkers] = [voters.map((work) => [work]), workers.map(({ items }) => items)];
  // After its API server has been away, kube-proxy is slow to learn of evictions. A move has no skew to put that first.
  for (const wave of isMove ? [...ofWorkers, ...ofVoters] : [...ofVoters, ...ofWorkers]) {
    graph.nextWave();
    const nodes = wave.map(({ target }) => target.node);
    // The pods of a cluster's only node have nowhere to go.
    const drained = graph.add(
      primary.node,
      "drain",
      clusterNodes(primary).length > 1 ? [drainStep(primary, nodes)] : [],
      { onBehalfOf: nodes.map(({ name }) => name) },
    );
    const replaced = wave.flatMap((work) =>
      graph.add(work.target.node, "replace", guardedSteps(work), {
        after: drained,
        blobs: blobsFor(work),
        membership: membershipOf(work.target, revision),
      }),
    );
    graph.add(primary.node, "uncordon", [nodeSettingsStep(primary, nodes)], { after: replaced });
  }
}

/** What a node that changes its runtime does while its pods still run: it starts the new one, and fills it. */
function stagedMove({ target, program }: NodeWork): Step[] | undefined {
  const move = moveOf(target);
  if (!move) return undefined;
  const ofRuntime = new Set(
    [
      ...hostsSteps(target),
      ...target.plan.runtime.steps({ ...target, plan: planFor(target) }),
      ...imageSteps(target),
    ].map(({ id }) => id),
  );
  return [...program.install.filter(({ id }) => ofRuntime.has(id)), ...move.stage(target)];
}
