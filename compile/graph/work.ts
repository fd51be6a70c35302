import { create } from "@bufbuild/protobuf";
import { inCluster } from "../../plan/model/nodes.ts";
import { type Blob, type Change, type Membership, MembershipSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { moveOf } from "../core/runtime.ts";
import { blobsIn } from "../core/steps.ts";
import { changesKubernetesVersion, hasJoined, type Target } from "../core/target.ts";
import { type NodeProgram, stepsOf } from "../node.ts";

/** A node's program, and how the node differs from it. */
export interface NodeWork {
  readonly target: Target;
  readonly program: NodeProgram;
  readonly changes: readonly Change[];
  readonly ledgerCurrent: boolean;
}

/** What an apply has to do for a node. An `unrecorded` one is as planned, but its ledger does not say so yet. */
export type Situation = "joining" | "upgrading" | "changing" | "unrecorded" | "current";

export function situationOf(work: NodeWork): Situation {
  const { target, changes, ledgerCurrent } = work;
  if (inCluster(target.plan, target.node)) {
    if (!hasJoined(target)) return "joining";
    if (changesKubernetesVersion(target) || replacesRuntime(work) || stopsPods(work)) return "upgrading";
  }
  if (changes.length > 0) return "changing";
  return ledgerCurrent && target.facts.membership?.plan === target.plan.name ? "current" : "unrecorded";
}

export function isAsPlanned(work: NodeWork): boolean {
  return ["current", "unrecorded"].includes(situationOf(work));
}

export function replacesRuntime(work: NodeWork): boolean {
  return changedSteps(work).some(work.target.plan.runtime.isUpgradedBy);
}

/** Whether the node's change ends all its pods, static ones included. */
export function stopsPods({ target, changes }: NodeWork): boolean {
  return moveOf(target) !== undefined || changes.some((change) => target.plan.runtime.stopsPods?.(change, target));
}

export function changedSteps({ program, changes }: NodeWork): Step[] {
  const changed = new Set(changes.map(({ step }) => step));
  return stepsOf(program).filter(({ id }) => changed.has(id));
}

/** The blobs to send to a node: only those of the steps that have something to change. */
export function blobsFor(work: NodeWork): Blob[] {
  return changedSteps(work).flatMap(blobsIn);
}

export function membershipOf({ plan, node, resolved }: Target, revision: number): Membership {
  const podSubnets = [...(resolved.podSubnets.get(node.name) ?? [])];
  return create(MembershipSchema, { plan: plan.name, node: node.name, revision, podSubnets });
}
