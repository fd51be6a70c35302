import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { holdsQuorum } from "../compile/etcd/placement.ts";
import { type NodeWork, situationOf } from "../compile/graph/work.ts";
import { hasJoined, inCluster } from "../compile/target.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import type { Fleet } from "./fleet.ts";

/** With one control plane down, in the run's scope or not, restarting another could cost the quorum. */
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

/** The bridge's routes to a node reach the others only in a run that has them in scope. */
export function unroutedJoins({ plan, found, inScope, excluded }: Fleet, settled: Plan | undefined): Problem[] {
  if (plan.spec.kubernetes?.network.plugin !== "bridge") return [];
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
