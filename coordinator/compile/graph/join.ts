import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { distributionOf } from "../distributions.ts";
import { hasJoined, isControlPlane, type Target } from "../target.ts";
import type { GraphBuilder } from "./builder.ts";
import { closingSteps, openingSteps } from "./guarded.ts";
import { blobsFor, membershipOf, type NodeWork } from "./work.ts";

/** New nodes carry no workloads, so they are prepared all at once. A sponsor that is new makes the cluster. */
export function addJoins(graph: GraphBuilder, joining: readonly NodeWork[], sponsor: Target, revision: number): void {
  const distribution = distributionOf(sponsor.plan);
  const enter = (work: NodeWork, phase: string, steps: readonly Step[], after: string[]): void => {
    const all = [...steps, ...work.program.settle, ...closingSteps(work)];
    graph.add(work.target.node, phase, all, { after, membership: membershipOf(work.target, revision) });
  };
  const invite = (guests: readonly NodeWork[], asControlPlane: boolean): string[] => {
    if (guests.length === 0) return [];
    // A new host may be taking the place of a dead one, or of its own earlier attempt.
    const forget = hasJoined(sponsor)
      ? guests.flatMap(({ target }) => distribution.forget(sponsor, target.node, true))
      : [];
    return graph.add(sponsor.node, "invite", [...forget, ...distribution.invite(sponsor, asControlPlane)]);
  };

  graph.nextWave();
  for (const work of joining) {
    const { target, program } = work;
    const prepared = graph.add(target.node, "prepare", [...openingSteps(target), ...program.install], {
      blobs: blobsFor(work),
      membership: membershipOf(target, target.facts.membership?.revision ?? 0),
    });
    if (target.node === sponsor.node) enter(work, "create", distribution.create(target), prepared);
  }

  const guests = joining.filter(({ target }) => target.node !== sponsor.node);
  // etcd takes one new member at a time.
  const parties = [
    ...guests.filter(({ target }) => isControlPlane(target.node)).map((work) => [work]),
    guests.filter(({ target }) => !isControlPlane(target.node)),
  ];
  for (const party of parties) {
    graph.nextWave();
    const invited = invite(
      party,
      party.some(({ target }) => isControlPlane(target.node)),
    );
    for (const work of party) enter(work, "join", distribution.join(work.target, sponsor), invited);
  }
}
