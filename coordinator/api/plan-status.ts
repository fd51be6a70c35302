import { create } from "@bufbuild/protobuf";
import { type NodeStatus, type PlanStatus, PlanStatusSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { clusterNodeProblems } from "../operations/index.ts";
import { revisionLost } from "../store/plan-store.ts";
import { isActive } from "../store/run-store.ts";
import type { Store } from "../store/store.ts";

/** `nodes` are those of the plan that were asked for. The record has them all. */
export async function planStatus(
  { leases, runs, plans }: Store,
  record: PlanRecord,
  nodes: readonly NodeStatus[],
): Promise<PlanStatus> {
  const { name, head } = record;
  const [{ run: id }, intact] = await Promise.all([leases.get(name), plans.isIntact(record, head)]);
  const run = id === "" ? undefined : await runs.findSummary(id);
  const activeRun = run && isActive(run) ? run : undefined;
  const names = record.nodes.map((node) => node.name);
  const facts = nodes.flatMap((node) => (node.reachable && node.facts) || []);
  return create(PlanStatusSchema, {
    name,
    revision: head,
    activeRun,
    behind: nodes.filter(({ revision, debt }) => revision !== head || debt).map((node) => node.name),
    problems: [
      ...(intact ? [] : revisionLost(record).problems),
      // A run adds and removes nodes in its own time.
      ...(activeRun ? [] : clusterNodeProblems(name, names, facts)),
    ],
  });
}
