import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { hasJoined, inCluster, isControlPlane, type Surveyed, servesCluster } from "../compile/target.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import { adopt } from "./adoption.ts";
import { clusterRefusals } from "./cluster-refusals.ts";
import { findEtcdElder } from "./etcd-fleet.ts";
import type { OperationContext } from "./operation.ts";
import { nodesInScope, storedNodes } from "./scope.ts";
import { survey, type Unreachable } from "./survey.ts";
import { absentNodeRefusals, partialUpgradeRefusals } from "./version-skew.ts";

/** The nodes that an apply concerns, as they were found. */
export interface Fleet {
  /** The plan as it applies here, which for an adopted cluster is not quite the one that was written. */
  readonly plan: Plan;
  /** Nodes of the plan that answered, and those among them that the run may change. */
  readonly found: readonly Surveyed[];
  readonly inScope: readonly Surveyed[];
  /** In scope, but with no answer. */
  readonly down: readonly Unreachable[];
  readonly excluded: readonly PlanNode[];
  /** Nodes that the plan no longer lists: those that answered, and those that did not. */
  readonly leaving: readonly Surveyed[];
  readonly dead: readonly Unreachable[];
  readonly sponsor?: Surveyed;
  readonly etcdElder?: Surveyed;
  readonly problems: readonly Problem[];
  advanceClocks(): void;
}

export async function surveyFleet(written: Plan, options: ApplyOptions, context: OperationContext): Promise<Fleet> {
  const scope = new Set(nodesInScope(written, options.limit));
  const excluded = written.spec.nodes.filter((node) => !scope.has(node));
  // A cluster's versions and pod subnets must be known whatever the limit.
  const asked = written.spec.nodes.filter((node) => scope.has(node) || servesCluster(written, node));
  const [staying, ...omitted] = await Promise.all([
    survey(written, asked, context),
    ...storedNodes(context.stored, written.spec.nodes).map(([earlier, nodes]) => survey(earlier, nodes, context)),
  ]);
  const { unreachable, advanceClocks } = staying;
  const leaving = omitted.flatMap((answers) => answers.found);
  const dead = omitted.flatMap((answers) => answers.unreachable);
  const names = [...leaving, ...dead].map(({ node }) => node.name);
  const { plan, problems } = await adopt({ plan: written, found: staying.found, omitted: names, leaving }, context);
  const found = staying.found.map((surveyed) => ({ ...surveyed, plan }));
  const inScope = found.filter(({ node }) => scope.has(node));
  problems.push(...clusterRefusals(written, context.stored?.plan, staying.found));
  let sponsor: Surveyed | undefined;
  let etcdElder: Surveyed | undefined;
  if (inScope.some(({ node }) => servesCluster(plan, node))) {
    const etcd = findEtcdElder(plan, found);
    etcdElder = etcd.elder;
    problems.push(...etcd.problems);
    const controlPlanes = found.filter(({ node }) => isControlPlane(node));
    const exists = [...found, ...leaving].some(
      (surveyed) => inCluster(surveyed.plan, surveyed.node) && hasJoined(surveyed),
    );
    const unknown = unreachable.some(({ node }) => isControlPlane(node));
    // A new cluster is made only where there is provably none.
    sponsor = controlPlanes.find((candidate) => (exists || unknown ? hasJoined(candidate) : scope.has(candidate.node)));
    if (!sponsor && (!unknown || options.skipUnreachable || options.limit.length > 0))
      problems.push(noControlPlane(plan));
    const leftOut = new Set(excluded.map(({ name }) => name));
    problems.push(...partialUpgradeRefusals(plan, found.filter(hasJoined), leftOut));
    const absent = unreachable.map(({ node }) => node);
    problems.push(...absentNodeRefusals(plan, absent, context.stored));
  }
  return {
    plan,
    found,
    inScope,
    down: unreachable.filter(({ node }) => scope.has(node)),
    excluded,
    leaving,
    dead,
    sponsor,
    etcdElder,
    problems,
    advanceClocks,
  };
}

function noControlPlane(plan: Plan): Problem {
  return problem({
    code: "cluster-not-ready",
    message: "no control plane of the plan both answers and is in the cluster",
    remedy: `Bring one back, and add a new control plane before removing the last. If all are lost, run: kkctl reset --confirm ${plan.name}`,
    nodes: plan.spec.nodes.filter(isControlPlane).map(({ name }) => name),
  });
}
