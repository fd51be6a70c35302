import { inCluster } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { ClusterRestore } from "../../shared/gen/kkctl/v1/backup_pb.ts";
import { haproxySteps } from "../cluster/endpoint.ts";
import { hostsSteps } from "../cluster/hosts-file.ts";
import { distributionOf } from "../core/plan.ts";
import { hasJoined, type Target } from "../core/target.ts";
import type { GraphBuilder } from "./builder.ts";
import { addForgetting } from "./departure.ts";
import { addJoiners, addPreparations } from "./join.ts";
import { changedSteps, type NodeWork } from "./work.ts";

/** What an apply needs to build a lost cluster again. */
export interface Recovery {
  readonly backup: ClusterRestore;
  /** The names of the control planes that the backup has and the plan has not. */
  readonly replaced: readonly string[];
}

/** Adds the tasks that bring a cluster back on new control planes, up to the joins of all new hosts. */
export function addRecovery(
  graph: GraphBuilder,
  works: readonly NodeWork[],
  primary: Target,
  revision: number,
  { backup, replaced }: Recovery,
): void {
  const steps = distributionOf(primary.plan).recover?.(primary, backup);
  const members = works.filter(({ target }) => inCluster(target.plan, target.node));
  const survivors = members.filter(({ target }) => hasJoined(target));
  const joining = members.filter(({ target }) => !hasJoined(target));

  // This comes first and has no canary: the restored cluster evicts the pods of a worker that does not report to it.
  graph.nextWave();
  for (const work of survivors) {
    const ways = new Set([...haproxySteps(work.target), ...hostsSteps(work.target)].map(({ id }) => id));
    const rerouting = changedSteps(work).filter(({ id }) => ways.has(id));
    graph.add(work.target.node, "reconnect", rerouting);
  }
  addPreparations(graph, joining, primary, revision, steps?.create);
  graph.nextWave();
  for (const { target } of survivors) graph.add(target.node, "refresh", steps?.refresh(target) ?? []);
  // The restored etcd has none of the old members, so only their Node objects are left.
  const gone = replaced.map((name): PlanNode => ({ name, address: "", roles: ["worker"], labels: {}, taints: [] }));
  addForgetting(graph, gone, primary);
  addJoiners(graph, joining, primary, revision, { replacesNodes: true });
}
