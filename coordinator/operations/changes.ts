import { create } from "@bufbuild/protobuf";
import { type Change, ChangeSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type NodeChanges, NodeChangesSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { ADOPTED_MARKER } from "../../shared/kubeadm.ts";
import { isMarked } from "../compile/adoption/scope.ts";
import { hookSteps } from "../compile/graph/guarded.ts";
import { isAsPlanned, type NodeWork, situationOf } from "../compile/graph/work.ts";
import { clusterNodes, inCluster, isControlPlane } from "../compile/target.ts";
import type { Assessment } from "./assess.ts";
import type { Fleet } from "./fleet.ts";

export function actionChange(step: string, summary: string): Change {
  return create(ChangeSchema, { step, summary, irreversible: true });
}

const ADOPTION = create(ChangeSchema, { step: "kubernetes:adopt", summary: "adopt the node as it runs" });

/** What the agents found, with the actions that the run would take around it. */
export function changesByNode(fleet: Fleet, { works, sponsor, clusterChanges }: Assessment): NodeChanges[] {
  const staying = works.map((work) => {
    const { node } = work.target;
    const isSponsor = node === sponsor?.node;
    return { node: node.name, changes: [...changesOf(work, isSponsor), ...(isSponsor ? clusterChanges : [])] };
  });
  const outOfScope = sponsor && !staying.some(({ node }) => node === sponsor.node.name);
  const leaving = [...fleet.leaving, ...fleet.dead].map((left) => {
    const [member, answers] = [inCluster(left.plan, left.node), "facts" in left];
    const cluster = member ? [`${answers ? "drain the node and take it" : "take the node"} out of the cluster`] : [];
    const host = answers ? "undo what the plan set up on the host" : "forget the host, which does not answer";
    return { node: left.node.name, changes: [...cluster, host].map((summary) => actionChange("remove", summary)) };
  });
  const unlisted = fleet.unlisted.map(({ name }) => ({
    node: name,
    changes: [actionChange("remove", "take the node, which the plan does not have, out of the cluster")],
  }));
  const apart = outOfScope ? [{ node: sponsor.node.name, changes: [...clusterChanges] }] : [];
  return [...staying, ...apart, ...leaving, ...unlisted]
    .filter(({ changes }) => changes.length > 0)
    .map((entry) => create(NodeChangesSchema, entry));
}

function changesOf(work: NodeWork, isSponsor: boolean): Change[] {
  const { target, changes } = work;
  if (isAsPlanned(work)) return [];
  const situation = situationOf(work);
  const hooks = (when: "before" | "after"): Change[] =>
    hookSteps(target, when).flatMap(({ id, kind }) => {
      if (kind.case !== "command") return [];
      const guard = kind.value.unless.length > 0 ? ", unless its guard passes" : "";
      return actionChange(id, `run the ${when} hook "${kind.value.name}"${guard}`);
    });
  const role = isControlPlane(target.node) ? "a control plane" : "a worker";
  const joins = actionChange("kubernetes:join", isSponsor ? "make the cluster" : `join the cluster as ${role}`);
  const drains = situation === "upgrading" && clusterNodes(target).length > 1;
  return [
    ...(drains ? [actionChange("kubernetes:drain", "drain the node for its upgrade")] : []),
    ...hooks("before"),
    ...changes.map((change) => (change.step === `file:${ADOPTED_MARKER}` && !isMarked(target) ? ADOPTION : change)),
    ...(situation === "joining" ? [joins] : []),
    ...hooks("after"),
  ];
}
