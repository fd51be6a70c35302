import { runsEtcdApart } from "../../plan/model/etcd.ts";
import { timeServerNodes } from "../../plan/model/time.ts";
import { isEtcdMember } from "../cluster/etcd.ts";
import { blobsIn } from "../core/steps.ts";
import { clockSteps, timeFirewallSteps } from "../host/time.ts";
import { stepsOf } from "../node.ts";
import type { GraphBuilder } from "./builder.ts";
import type { NodeWork } from "./work.ts";

/**
 * Adds the clocks that cannot wait for their node's turn. The servers' come first, as the other nodes wait for them to
 * answer. Those of etcd's new members follow, as these make certificates before their other steps run.
 */
export function addEarlyClocks(graph: GraphBuilder, works: readonly NodeWork[], revision: number): void {
  const spec = works[0]?.target.plan.spec;
  if (!spec?.time) return;
  const servers = timeServerNodes(spec).flatMap(({ name }) => works.filter(({ target }) => target.node.name === name));
  const newMembers = works.filter(
    (work) =>
      !servers.includes(work) && runsEtcdApart(work.target.plan, work.target.node) && !isEtcdMember(work.target),
  );
  for (const wave of [...servers.map((work) => [work]), newMembers]) {
    graph.nextWave();
    for (const { target, program, changes } of wave) {
      const ids = new Set([...clockSteps(target), ...timeFirewallSteps(target)].map(({ id }) => id));
      if (!changes.some(({ step }) => ids.has(step))) continue;
      const steps = stepsOf(program).filter(({ id }) => ids.delete(id));
      graph.add(target.node, "time", steps, { blobs: blobsIn(steps), towardRevision: revision, revertible: true });
    }
  }
}
