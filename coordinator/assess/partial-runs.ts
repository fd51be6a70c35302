import type { Plan } from "../../compile/core/plan.ts";
import { hasJoined, holdsQuorum } from "../../compile/core/target.ts";
import { type NodeWork, situationOf } from "../../compile/graph/work.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { describeDebt } from "../../shared/debts.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { OperationContext } from "./context.ts";
import type { Fleet } from "./fleet.ts";
import { asWarnings, type Unreachable } from "./survey.ts";

/** Refuses to disturb a control plane while another is down, in scope or not, as that could cost the quorum. */
export function controlPlaneRefusals(fleet: Fleet, works: readonly NodeWork[], skipUnreachable: boolean): Problem[] {
  const votes = (node: PlanNode): boolean => holdsQuorum({ plan: fleet.plan, node });
  const answering = new Set(fleet.found.map(({ node }) => node.name));
  // Unless it is skipped, one that is in scope has stopped the run already.
  const passedOver = [...fleet.excluded, ...(skipUnreachable ? fleet.down.map(({ node }) => node) : [])];
  const down = passedOver.filter((node) => votes(node) && !answering.has(node.name));
  const disturbed = works.some(
    (work) =>
      votes(work.target.node) &&
      (["joining", "upgrading"].includes(situationOf(work)) ||
        work.changes.some(({ restarts }) => restarts.length > 0)),
  );
  if (down.length === 0 || !(disturbed || fleet.leaving.some(({ node }) => votes(node)))) return [];
  return [
    problem({
      code: "unreachable",
      message: "the plan changes the control plane, and part of that does not answer",
      remedy: "Bring it back, or take it out of the plan and apply with --remove-node.",
      nodes: down.map(({ name }) => name),
    }),
  ];
}

/** Refuses a join under --limit if the network has static routes, since the nodes left out would get no route to it. */
export function unroutedJoins({ plan, found, inScope, excluded }: Fleet, settled: Plan | undefined): Problem[] {
  if (!plan.network.hasStaticRoutes) return [];
  const leftOut = new Set(excluded.map(({ name }) => name));
  const routed = new Set(settled?.spec.nodes.map(({ name }) => name));
  const nodes = inScope
    .filter((surveyed) => inCluster(plan, surveyed.node) && !hasJoined(surveyed) && !routed.has(surveyed.node.name))
    .map(({ node }) => node.name);
  if (nodes.length === 0 || !found.some((surveyed) => leftOut.has(surveyed.node.name) && hasJoined(surveyed)))
    return [];
  const message = "the node would take pods that the nodes outside --limit have no route to";
  return [problem({ code: "change-refused", message, remedy: "Leave out --limit.", nodes })];
}

/** The errors and warnings for the nodes that do not answer. */
export function absenceProblems(
  { down, dead, agentless }: Fleet,
  options: ApplyOptions,
  context: OperationContext,
): Problem[] {
  const debts = down.flatMap((absent) => unfinishedWorkProblems(absent, options, context));
  const maySkip = debts.every(({ warning }) => warning);
  const stops = down
    .flatMap(({ problems }) => problems)
    .map((found) =>
      maySkip ? { ...found, remedy: `${found.remedy} To go on without it, add --skip-unreachable.` } : found,
    );
  const doubtful = agentless.filter(({ portClosed }) => !portClosed);
  return [
    ...(options.skipUnreachable && maySkip
      ? asWarnings(down, "It is left behind. Apply again when it is back.")
      : stops),
    ...debts,
    ...asWarnings(dead, "It is removed without being cleaned. Wipe the host before it comes back."),
    ...asWarnings(doubtful, "It is taken to have no agent yet. Check its address, and that this port is open to it."),
  ];
}

/** Reports a node that fell silent in the middle of a revision, which may be what cut it off. */
function unfinishedWorkProblems(
  { node }: Unreachable,
  { limit }: ApplyOptions,
  { stored, revision }: OperationContext,
): Problem[] {
  const placements = stored?.record?.nodes ?? [];
  const debt = placements.find(({ name }) => name === node.name)?.debt;
  if (!debt) return [];
  const isUntried = debt.revision === revision && placements.every(({ reached }) => reached !== revision);
  const advice =
    isUntried && limit.length === 0
      ? {
          message: `it does not answer, and has not finished revision ${revision}, which no other node has passed`,
          remedy:
            "Find out whether this plan is the cause. To try the plan on another node all the same, name that with --limit.",
        }
      : {
          message: `it has not finished ${describeDebt(debt)}`,
          remedy: "Make sure that this plan does not repeat whatever stopped it.",
          warning: true,
        };
  return [problem({ code: "unreachable", nodes: [node.name], ...advice })];
}
