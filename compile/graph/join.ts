import { runsEtcdApart } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { isEtcdMember, needsEtcdCertificates } from "../cluster/etcd.ts";
import { distributionOf } from "../core/plan.ts";
import { blobsIn } from "../core/steps.ts";
import { hasJoined, type Target } from "../core/target.ts";
import type { GraphBuilder, TaskOptions } from "./builder.ts";
import { closingSteps, hookSteps, openingSteps } from "./guarded.ts";
import { blobsFor, changedSteps, membershipOf, type NodeWork } from "./work.ts";

/** Adds the tasks that bring new nodes into the cluster. A primary that is new makes the cluster. */
export function addJoins(graph: GraphBuilder, joining: readonly NodeWork[], primary: Target, revision: number): void {
  addPreparations(graph, joining, primary, revision);
  addJoiners(graph, joining, primary, revision, { replacesNodes: hasJoined(primary) });
}

/**
 * New nodes carry no workloads, so they are prepared all at once. If the primary is among them, it goes on to make the
 * cluster, with `creation` in place of the usual steps.
 */
export function addPreparations(
  graph: GraphBuilder,
  joining: readonly NodeWork[],
  primary: Target,
  revision: number,
  creation?: readonly Step[],
): void {
  graph.nextWave();
  for (const work of joining) {
    const { target, program } = work;
    const after = graph.add(target.node, "prepare", [...openingSteps(target), ...program.install], {
      blobs: blobsFor(work),
      membership: membershipOf(target, target.facts.membership?.revision ?? 0),
    });
    if (target.node !== primary.node) continue;
    const steps = creation ?? distributionOf(primary.plan).create(target);
    addEntry(graph, work, "create", steps, revision, { after, blobs: blobsIn(creation) });
  }
}

/** Adds the joins of prepared nodes. With `replacesNodes`, the cluster may have a node of a new host's name. */
export function addJoiners(
  graph: GraphBuilder,
  joining: readonly NodeWork[],
  primary: Target,
  revision: number,
  { replacesNodes }: { readonly replacesNodes: boolean },
): void {
  const distribution = distributionOf(primary.plan);
  const joiners = joining.filter(({ target }) => target.node !== primary.node);
  // etcd takes one new member at a time.
  const batches = [
    ...joiners.filter(({ target }) => isControlPlane(target.node)).map((work) => [work]),
    joiners.filter(({ target }) => !isControlPlane(target.node)),
  ];
  for (const batch of batches) {
    graph.nextWave();
    if (batch.length === 0) continue;
    // A new host may be taking the place of a dead one, or of its own earlier attempt.
    const forget = replacesNodes ? batch.flatMap(({ target }) => distribution.forget(primary, target.node, true)) : [];
    const asControlPlane = batch.some(({ target }) => isControlPlane(target.node));
    const after = graph.add(primary.node, "invite", [...forget, ...distribution.invite(primary, asControlPlane)]);
    for (const work of batch)
      addEntry(graph, work, "join", distribution.join(work.target, primary), revision, { after });
  }
}

function addEntry(
  graph: GraphBuilder,
  work: NodeWork,
  phase: string,
  steps: readonly Step[],
  revision: number,
  options: TaskOptions,
): void {
  const all = [...steps, ...work.program.settle, ...closingSteps(work)];
  graph.add(work.target.node, phase, all, { ...options, membership: membershipOf(work.target, revision) });
}

/**
 * Brings up an etcd that runs apart, one member at a time, and gives new control planes their way into it.
 * `seed` is a member that is running, or else the node that becomes the first.
 */
export function addEtcdMembers(graph: GraphBuilder, works: readonly NodeWork[], seed: Target): void {
  const etcd = distributionOf(seed.plan).dedicatedEtcd;
  if (!etcd) return;
  const pending = works.filter(({ target }) =>
    runsEtcdApart(target.plan, target.node)
      ? !isEtcdMember(target)
      : needsEtcdCertificates(target) && !hasJoined(target),
  );
  // Members must let each other in before the rest of their changes has its turn.
  graph.nextWave();
  for (const work of pending.length > 0 ? works : []) {
    graph.add(
      work.target.node,
      "firewall",
      changedSteps(work).filter(({ kind }) => kind.case === "firewall"),
    );
  }
  const isSeed = ({ target }: NodeWork): boolean => target.node === seed.node;
  for (const work of [...pending.filter(isSeed), ...pending.filter((other) => !isSeed(other))]) {
    const { target } = work;
    graph.nextWave();
    const after = isSeed(work) ? [] : graph.add(seed.node, "share", etcd.shareCa(seed));
    const isMember = runsEtcdApart(target.plan, target.node);
    const steps = [
      // A hook may mount etcd's disk, which would hide the data of a member that runs.
      ...(isMember ? hookSteps(target, "before") : []),
      ...etcd.enter(target, seed),
    ];
    graph.add(target.node, "etcd", steps, { after, blobs: blobsFor(work) });
  }
}
