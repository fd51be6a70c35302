import { poolKeyOf } from "../../plan/model/pools.ts";
import type { Amount, Rollout } from "../../plan/schema/rollout.ts";
import { step } from "../core/steps.ts";
import { holdsQuorum } from "../core/target.ts";
import { stepsOf } from "../node.ts";
import type { GraphBuilder, TaskOptions } from "./builder.ts";
import { checksOf, guardedSteps } from "./guarded.ts";
import { blobsFor, membershipOf, type NodeWork } from "./work.ts";

export interface Wave<Item> {
  readonly items: readonly Item[];
  readonly canary: boolean;
}

/** How many nodes may fail. A share is rounded down, so that it never allows more than was written. */
export function failureBudget({ maxFailures }: Rollout, total: number): number {
  return "count" in maxFailures ? maxFailures.count : Math.floor((maxFailures.percent * total) / 100);
}

/**
 * Splits items into the canary and the batches. Shares are of the items given, so nodes with nothing to change do not
 * make a batch bigger. Each group that the canary has no item of gets a canary of its own, before any batch.
 */
export function splitIntoWaves<Item>(
  items: readonly Item[],
  rollout: Rollout,
  groupOf: (item: Item) => string = () => "",
): Wave<Item>[] {
  const first = items.slice(0, countOf(rollout.canary, items.length));
  const size = Math.max(1, countOf(rollout.batch, items.length));
  const tried = new Set(first.map(groupOf));
  const [canaries, others]: [Item[], Item[]] = [[], []];
  for (const item of items.slice(first.length)) {
    const group = groupOf(item);
    (first.length === 0 || tried.has(group) ? others : canaries).push(item);
    tried.add(group);
  }
  const inBatches = (all: readonly Item[], canary: boolean): Wave<Item>[] =>
    Array.from({ length: Math.ceil(all.length / size) }, (_, at) => ({
      items: all.slice(at * size, (at + 1) * size),
      canary,
    }));
  const opening = first.length > 0 ? [{ items: first, canary: true }] : [];
  return [...opening, ...inBatches(canaries, true), ...inBatches(others, false)];
}

/** The waves of the nodes that hold no quorum, with a canary for each combination of pools. */
export function workerWaves(works: readonly NodeWork[], rollout: Rollout): Wave<NodeWork>[] {
  const workers = works.filter(({ target }) => !holdsQuorum(target));
  return splitIntoWaves(workers, rollout, ({ target }) => poolKeyOf(target.plan.spec, target.node));
}

/**
 * Adds the tasks that change running nodes. Workers go first, from the canary on. Control planes go last, one at a
 * time.
 */
export function addRollout(
  graph: GraphBuilder,
  changing: readonly NodeWork[],
  revision: number,
  revertible: boolean,
): void {
  const rollout = changing[0]?.target.plan.spec.rollout;
  if (!rollout) return;
  const change = (work: NodeWork, budgeted: boolean): void =>
    addChange(graph, work, revision, { revertible, budgeted });
  for (const { items, canary } of workerWaves(changing, rollout)) {
    graph.nextWave();
    for (const work of items) change(work, !canary);
  }
  for (const work of changing.filter(({ target }) => holdsQuorum(target))) {
    graph.nextWave();
    change(work, false);
  }
}

/**
 * Adds the tasks of nodes that an earlier run left unfinished. They go first, and a failure among them stops the run.
 */
export function addUnfinished(
  graph: GraphBuilder,
  owing: readonly NodeWork[],
  revision: number,
  revertible: boolean,
): void {
  const rollout = owing[0]?.target.plan.spec.rollout;
  if (!rollout) return;
  // Runs' ids sort by time. The node that failed last is the one that may have this very change.
  const runOf = ({ target }: NodeWork): string => target.facts.debt?.run ?? "";
  const newestFirst = owing.toSorted((a, b) => runOf(b).localeCompare(runOf(a)));
  for (const { items } of splitIntoWaves(newestFirst, { ...rollout, canary: { count: 1 } })) {
    const voters = items.filter(({ target }) => holdsQuorum(target));
    for (const wave of [items.filter((work) => !voters.includes(work)), ...voters.map((work) => [work])]) {
      graph.nextWave();
      for (const work of wave) addChange(graph, work, revision, { revertible });
    }
  }
}

/**
 * Adds the plan's checks for nodes with nothing to change. Such a node has the revision only once it passes them, and a
 * failure reverts nothing.
 */
export function addChecks(graph: GraphBuilder, unchanged: readonly NodeWork[], revision: number): void {
  for (const { target } of unchanged.filter(({ target }) => checksOf(target).length > 0)) {
    const value = { checks: checksOf(target), timeoutSeconds: target.plan.spec.rollout.healthTimeout };
    const options = { membership: membershipOf(target, revision), budgeted: true };
    graph.add(target.node, "check", [step("health", { case: "health", value })], options);
  }
}

/**
 * Adds tasks for nodes that are as planned already, but whose ledgers must say so for drift to show. They share the
 * last wave.
 */
export function addRecords(
  graph: GraphBuilder,
  unrecorded: readonly NodeWork[],
  revision: number,
  revertible: boolean,
): void {
  for (const { target, program } of unrecorded) {
    graph.add(target.node, "record", stepsOf(program), {
      membership: checksOf(target).length > 0 ? undefined : membershipOf(target, revision),
      revertible,
    });
  }
}

/** An amount as a number of nodes. A share is rounded up, so that a small one is never nobody. */
function countOf(amount: Amount, total: number): number {
  return "count" in amount ? amount.count : Math.ceil((amount.percent * total) / 100);
}

function addChange(graph: GraphBuilder, work: NodeWork, revision: number, options: TaskOptions): void {
  const membership = membershipOf(work.target, revision);
  graph.add(work.target.node, "change", guardedSteps(work), { ...options, blobs: blobsFor(work), membership });
}
