import { runsEtcdApart } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { isEtcdMember, needsEtcdCertificates } from "../cluster/etcd.ts";
import { distributionOf } from "../core/plan.ts";
import { hasJoined, type Target } from "../core/target.ts";
import type { GraphBuilder } from "./builder.ts";
import { closingSteps, hookSteps, openingSteps } from "./guarded.ts";
import { blobsFor, changedSteps, membershipOf, type NodeWork } from "./work.ts";

/**
 * Adds the tasks that bring new nodes into the cluster. They carry no workloads, so they are prepared all at once. A
 * primary that is new makes the cluster.
 */
export function addJoins(graph: GraphBuilder, joining: readonly NodeWork[], primary: Target, revision: number): void {
  const distribution = distributionOf(primary.plan);
  const enter = (work: NodeWork, phase: string, steps: readonly Step[], after: string[]): void => {
    const all = [...steps, ...work.program.settle, ...closingSteps(work)];
    graph.add(work.target.node, phase, all, { after, membership: membershipOf(work.target, revision) });
  };
  const invite = (joiners: readonly NodeWork[], asControlPlane: boolean): string[] => {
    if (joiners.length === 0) return [];
    // A new host may be taking the place of a dead one, or of its own earlier attempt.
    const forget = hasJoined(primary)
      ? joiners.flatMap(({ target }) => distribution.forget(primary, target.node, true))
      : [];
    return graph.add(primary.node, "invite", [...forget, ...distribution.invite(primary, asControlPlane)]);
  };

  graph.nextWave();
  for (const work of joining) {
    const { target, program } = work;
    const prepared = graph.add(target.node, "prepare", [...openingSteps(target), ...program.install], {
      blobs: blobsFor(work),
      membership: membershipOf(target, target.facts.membership?.revision ?? 0),
    });
    if (target.node === primary.node) enter(work, "create", distribution.create(target), prepared);
  }

  const joiners = joining.filter(({ target }) => target.node !== primary.node);
  // etcd takes one new member at a time.
  const batches = [
    ...joiners.filter(({ target }) => isControlPlane(target.node)).map((work) => [work]),
    joiners.filter(({ target }) => !isControlPlane(target.node)),
  ];
  for (const batch of batches) {
    graph.nextWave();
    const invited = invite(
      batch,
      batch.some(({ target }) => isControlPlane(target.node)),
    );
    for (const work of batch) enter(work, "join", distribution.join(work.target, primary), invited);
  }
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
