import { isEtcdMember } from "../../compile/cluster/etcd.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { hasJoined, type Surveyed } from "../../compile/core/target.ts";
import type { UnlistedNode } from "../../compile/graph/departure.ts";
import { clusterRefusals } from "../../compile/refusals/cluster.ts";
import { unlistedNodes } from "../../compile/refusals/node-list.ts";
import { absentNodeRefusals, partialUpgradeRefusals } from "../../compile/refusals/version-skew.ts";
import { withSpec } from "../../plan/edit.ts";
import { isCoreNode, runsEtcdApart } from "../../plan/model/etcd.ts";
import { inCluster, isControlPlane, nodesInScope, servesCluster } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { adopt, isYetToAdopt } from "./adoption.ts";
import { type OperationContext, storedNodes } from "./context.ts";
import { healthiestFirst } from "./health.ts";
import { survey, type Unreachable } from "./survey.ts";

/** The nodes that an apply concerns, as they were found. */
export interface Fleet {
  /** The plan as it applies here, which for an adopted cluster is not quite the one that was written. */
  readonly plan: Plan;
  /** Nodes of the plan that answered, and those among them that the run may change. */
  readonly found: readonly Surveyed[];
  readonly inScope: readonly Surveyed[];
  /** Nodes in scope that did not answer. */
  readonly down: readonly Unreachable[];
  /** New hosts in scope, which are not down: they have yet to get an agent. */
  readonly agentless: readonly Unreachable[];
  readonly excluded: readonly PlanNode[];
  /** Nodes that the plan no longer lists: those that answered, and those that did not. */
  readonly leaving: readonly Surveyed[];
  readonly dead: readonly Unreachable[];
  /** Nodes that only the cluster knows, and that --remove-node names. */
  readonly unlisted: readonly UnlistedNode[];
  readonly primary?: Surveyed;
  readonly etcdSeed?: Surveyed;
  /** Whether the run would adopt a node that kkctl did not set up. */
  readonly adopts: boolean;
  readonly problems: readonly Problem[];
  advanceClocks(): void;
}

/** Gathers facts from the nodes that an apply concerns, sorts them, and picks the primary control plane. */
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
  problems.push(...clusterRefusals(withSpec(plan, written.spec), context.stored?.plan, staying.found));
  let primary: Surveyed | undefined;
  let etcdSeed: Surveyed | undefined;
  if (inScope.some(({ node }) => servesCluster(plan, node))) {
    const etcd = findEtcdSeed(plan, found);
    etcdSeed = etcd.seed;
    const controlPlanes = healthiestFirst(found.filter(({ node }) => isControlPlane(node)));
    const exists = [...found, ...leaving].some(
      (surveyed) => inCluster(surveyed.plan, surveyed.node) && hasJoined(surveyed),
    );
    // Whether a new cluster can be made is known only once its hosts have their agents.
    const awaited = !exists && agentless.some(({ node }) => isCoreNode(written, node));
    if (!awaited) problems.push(...etcd.problems);
    const unknown = unreachable.some(({ node }) => isControlPlane(node));
    // A new cluster is made only where there is provably none.
    primary = controlPlanes.find((candidate) => (exists || unknown ? hasJoined(candidate) : scope.has(candidate.node)));
    if (context.recovery) primary ??= controlPlanes[0];
    if (!primary && !awaited && (!unknown || options.skipUnreachable || options.limit.length > 0))
      problems.push(noControlPlane(plan));
    const leftOut = new Set(excluded.map(({ name }) => name));
    problems.push(...partialUpgradeRefusals(plan, found.filter(hasJoined), leftOut));
    const absent = unreachable.map(({ node }) => node);
    problems.push(...absentNodeRefusals(plan, absent, context.stored?.reached));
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
    unlisted: primary ? unlistedToRemove(plan, found, names, options) : [],
    primary,
    etcdSeed,
    adopts: plan !== written && inScope.some(isYetToAdopt),
    problems,
    advanceClocks,
  };
}

function unlistedToRemove(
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
    remedy: `Bring one back, and add a new control plane before removing the last. If all are lost, use \`kkctl restore\` with a backup, or start anew with: kkctl reset --confirm ${plan.name}`,
    nodes: plan.spec.nodes.filter(isControlPlane).map(({ name }) => name),
  });
}

/**
 * Picks the seed of an etcd that runs under systemd: the member that others join through, or the first of a new etcd.
 */
function findEtcdSeed(plan: Plan, found: readonly Surveyed[]): { seed?: Surveyed; problems: Problem[] } {
  const refuse = (message: string, remedy: string, nodes: readonly string[]): Problem =>
    problem({ code: "change-refused", message, remedy, nodes: [...nodes] });
  const problems = found
    .filter(({ node, facts }) => facts.kubernetes?.etcdMember && !runsEtcdApart(plan, node))
    .map(({ node }) =>
      refuse(
        "the node is a member of etcd, and its roles cannot change that",
        "Put the role back, or take the node out with --remove-node.",
        [node.name],
      ),
    );
  const planned = plan.spec.nodes.filter((node) => runsEtcdApart(plan, node));
  const answering = found.filter(({ node }) => planned.includes(node));
  // A new, empty etcd is made only where there is provably none.
  const noneExists = answering.length === planned.length && !found.some(hasJoined);
  const seed = healthiestFirst(answering).find(isEtcdMember) ?? (noneExists ? answering[0] : undefined);
  if (!seed && planned.length > 0) {
    const remedy = "Bring one back, and add a new member before removing the last.";
    problems.push(
      refuse(
        "no etcd node of the plan both answers and is a member",
        remedy,
        planned.map(({ name }) => name),
      ),
    );
  }
  return { seed, problems };
}
