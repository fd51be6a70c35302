import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { isCoreNode } from "../compile/etcd/placement.ts";
import type { UnlistedNode } from "../compile/graph/departure.ts";
import { hasJoined, inCluster, isControlPlane, type Surveyed, servesCluster } from "../compile/target.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import { adopt } from "./adoption.ts";
import { unlistedNodes } from "./cluster-nodes.ts";
import { clusterRefusals } from "./cluster-refusals.ts";
import { findEtcdElder } from "./etcd-fleet.ts";
import type { OperationContext } from "./operation.ts";
import { nodesInScope, storedNodes } from "./scope.ts";
import { healthiestFirst } from "./serving.ts";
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
  /** New hosts in scope, which are not down: they have yet to get an agent. */
  readonly agentless: readonly Unreachable[];
  readonly excluded: readonly PlanNode[];
  /** Nodes that the plan no longer lists: those that answered, and those that did not. */
  readonly leaving: readonly Surveyed[];
  readonly dead: readonly Unreachable[];
  /** Nodes that only the cluster knows, and that --remove-node names. */
  readonly unlisted: readonly UnlistedNode[];
  readonly sponsor?: Surveyed;
  readonly etcdElder?: Surveyed;
  readonly problems: readonly Problem[];
  advanceClocks(): void;
}

export async function surveyFleet(
  written: Plan,
  options: ApplyOptions,
  context: OperationContext,
  { agentsToCome = false } = {},
): Promise<Fleet> {
  const scope = new Set(nodesInScope(written, options.limit));
  const excluded = written.spec.nodes.filter((node) => !scope.has(node));
  // A cluster's versions and pod subnets must be known whatever the limit.
  const asked = written.spec.nodes.filter((node) => scope.has(node) || servesCluster(written, node));
  const [staying, ...omitted] = await Promise.all([
    survey(written, asked, context),
    ...storedNodes(context.stored, written.spec.nodes).map(([earlier, nodes]) => survey(earlier, nodes, context)),
  ]);
  const { unreachable, advanceClocks } = staying;
  const known = new Set(context.stored?.plan.spec.nodes.map(({ name, address }) => `${name} ${address}`));
  const agentless = unreachable.filter(
    ({ node, problems: why }) =>
      agentsToCome &&
      scope.has(node) &&
      !known.has(`${node.name} ${node.address}`) &&
      why.every(({ code }) => code === "unreachable"),
  );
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
    const controlPlanes = healthiestFirst(found.filter(({ node }) => isControlPlane(node)));
    const exists = [...found, ...leaving].some(
      (surveyed) => inCluster(surveyed.plan, surveyed.node) && hasJoined(surveyed),
    );
    // Whether a new cluster can be made is known only once its hosts have their agents.
    const awaited = !exists && agentless.some(({ node }) => isCoreNode(written, node));
    if (!awaited) problems.push(...etcd.problems);
    const unknown = unreachable.some(({ node }) => isControlPlane(node));
    // A new cluster is made only where there is provably none.
    sponsor = controlPlanes.find((candidate) => (exists || unknown ? hasJoined(candidate) : scope.has(candidate.node)));
    if (!sponsor && !awaited && (!unknown || options.skipUnreachable || options.limit.length > 0))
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
    down: unreachable.filter((absent) => scope.has(absent.node) && !agentless.includes(absent)),
    agentless,
    excluded,
    leaving,
    dead,
    unlisted: sponsor ? namedStrangers(plan, found, names, options) : [],
    sponsor,
    etcdElder,
    problems,
    advanceClocks,
  };
}

function namedStrangers(
  plan: Plan,
  found: readonly Surveyed[],
  omitted: readonly string[],
  { removeNodes }: ApplyOptions,
): UnlistedNode[] {
  const facts = found.map((surveyed) => surveyed.facts);
  const voters = facts.flatMap(({ kubernetes }) => kubernetes?.etcd?.voters ?? []).map(({ name }) => name);
  return unlistedNodes([...plan.spec.nodes.map(({ name }) => name), ...omitted], facts)
    .filter((name) => removeNodes.includes(name))
    .map((name) => {
      const roles: PlanNode["roles"] = voters.includes(name) ? ["etcd"] : ["worker"];
      return { name, address: "", roles, labels: {}, taints: [], unlisted: true };
    });
}

function noControlPlane(plan: Plan): Problem {
  return problem({
    code: "cluster-not-ready",
    message: "no control plane of the plan both answers and is in the cluster",
    remedy: `Bring one back, and add a new control plane before removing the last. If all are lost, run: kkctl reset --confirm ${plan.name}`,
    nodes: plan.spec.nodes.filter(isControlPlane).map(({ name }) => name),
  });
}
