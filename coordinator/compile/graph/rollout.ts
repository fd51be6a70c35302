import { holdsQuorum } from "../etcd/placement.ts";
import { stepsOf } from "../program.ts";
import type { GraphBuilder } from "./builder.ts";
import { guardedSteps } from "./guarded.ts";
import { splitIntoWaves } from "./waves.ts";
import { blobsFor, membershipOf, type NodeWork } from "./work.ts";

/** Workers go first, from the canary on, so that control planes get a change last, and one at a time. */
export function addRollout(
  graph: GraphBuilder,
  changing: readonly NodeWork[],
  revision: number,
  revertible: boolean,
): void {
  const rollout = changing[0]?.target.plan.spec.rollout;
  if (!rollout) return;
  const change = (work: NodeWork, budgeted: boolean): void => {
    const options = { blobs: blobsFor(work), membership: membershipOf(work.target, revision), revertible };
    graph.add(work.target.node, "change", guardedSteps(work), { ...options, budgeted });
  };
  for (const { items, canary } of splitIntoWaves(
    changing.filter(({ target }) => !holdsQuorum(target)),
    rollout,
  )) {
    graph.nextWave();
    for (const work of items) change(work, !canary);
  }
  for (const work of changing.filter(({ target }) => holdsQuorum(target))) {
    graph.nextWave();
    change(work, false);
  }
}

/** These nodes are as planned already, but their ledgers must say so for drift to show. They share the last wave. */
export function addRecords(
  graph: GraphBuilder,
  unrecorded: readonly NodeWork[],
  revision: number,
  revertible: boolean,
): void {
  for (const { target, program } of unrecorded) {
    graph.add(target.node, "record", stepsOf(program), {
      membership: membershipOf(target, revision),
      revertible,
    });
  }
}
