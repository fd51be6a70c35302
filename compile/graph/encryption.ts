import { create } from "@bufbuild/protobuf";
import { etcdPlacement } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { ENCRYPTION_CONFIG } from "../../shared/encryption.ts";
import { type ProblemInit, problem } from "../../shared/errors.ts";
import { type Change, ChangeSchema, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  addKeyStep,
  type EncryptionWork,
  encryptionOf,
  encryptionWork,
  isEncrypted,
  keysOn,
  loadKeysStep,
  rewriteSecretsStep,
  shareKeysStep,
  storeKeysStep,
  usesKeyFile,
} from "../cluster/encryption.ts";
import { hasJoined, type Target } from "../core/target.ts";
import type { GraphBuilder } from "./builder.ts";

/** The step that stands for this work among a node's changes. */
export const KEY_CHANGE = "encryption";

/** A run's way to one key for all Secrets. Turning encryption on, a rotation and the rest of either are all this. */
export interface KeyChange extends EncryptionWork {
  /** Every control plane that the cluster has once the run's joins are done. */
  readonly controlPlanes: readonly Target[];
  /** The one that makes the key, and rewrites the Secrets. */
  readonly primary: Target;
  readonly addsKey: boolean;
}

/** The change that an apply to these nodes must make, if any. A run that leaves a control plane out makes none. */
export function keyChangeOf(targets: readonly Target[], primary: Target | undefined): KeyChange | undefined {
  if (!primary || !isEncrypted(primary.plan)) return undefined;
  const controlPlanes = targets.filter(({ node }) => isControlPlane(node));
  // A new cluster has its key from the start. The rewrite proves that, and records it.
  if (!hasJoined(primary)) return { controlPlanes, primary, addsKey: false, switches: false, rewrites: true };
  if (controlPlanes.length < primary.plan.spec.nodes.filter(isControlPlane).length) return undefined;
  const running = controlPlanes.filter(hasJoined);
  const work = encryptionWork(running);
  if (!work.switches && !work.rewrites) return undefined;
  return { ...work, controlPlanes, primary, addsKey: !running.some(usesKeyFile) };
}

/**
 * Adds the tasks that put every key on every running control plane's disk, which restarts nothing. It returns the tasks
 * whose outputs have the keys.
 */
export function addKeySharing(graph: GraphBuilder, { controlPlanes, primary, addsKey, switches }: KeyChange): string[] {
  if (!switches) return [];
  const running = controlPlanes.filter(hasJoined);
  graph.nextWave();
  if (addsKey) graph.add(primary.node, "new-key", [addKeyStep(primary, keysOn(running))]);
  graph.nextWave();
  const shared = running.flatMap((target) => graph.add(target.node, "share-keys", [shareKeysStep(target)]));
  graph.nextWave();
  for (const target of running) graph.add(target.node, "store-keys", [storeKeysStep(target)], { after: shared });
  return shared;
}

/**
 * Adds the tasks that move the cluster to the newest of those keys. No API server writes with it until all have loaded
 * it, and no Secret is rewritten until all write with it. Any failure stops the run, and nothing is reverted.
 */
export function addKeySwitch(graph: GraphBuilder, change: KeyChange, shared: string[]): void {
  const { controlPlanes, primary, switches, rewrites } = change;
  // One that is down goes first, so that no other is stopped while it is.
  const isDown = ({ facts }: Target): number => Number(Boolean(facts.kubernetes?.api?.failure));
  const inTurn = switches ? controlPlanes.toSorted((a, b) => isDown(b) - isDown(a)) : [];
  for (const target of inTurn.length > 1 ? inTurn : []) {
    graph.nextWave();
    graph.add(target.node, "load-keys", [loadKeysStep(target)]);
  }
  for (const target of inTurn) {
    graph.nextWave();
    graph.add(target.node, "use-key", [storeKeysStep(target, { writeWithNewest: true }), loadKeysStep(target)], {
      after: shared,
    });
  }
  graph.nextWave();
  if (rewrites) graph.add(primary.node, "rewrite", [rewriteSecretsStep(primary)]);
}

/** What `diff` shows of an apply's work on the keys. `leftOut` are the nodes that the run passes over. */
export function reviewKeyChange(
  targets: readonly Target[],
  primary: Target | undefined,
  leftOut: readonly PlanNode[],
): { changes: Change[]; problems: Problem[] } {
  if (!primary || !isEncrypted(primary.plan) || !hasJoined(primary)) return { changes: [], problems: [] };
  const source = primary.plan.locate("kubernetes", "encryption");
  const change = keyChangeOf(targets, primary);
  const found = leftOut.some(isControlPlane) ? partialRunProblems(targets, primary, leftOut) : remainingCopies(change);
  return { changes: change ? [describe(change)] : [], problems: found.map((one) => problem({ ...one, source })) };
}

function describe({ addsKey, switches, rewrites }: KeyChange): Change {
  const summary = addsKey
    ? "make a key, and encrypt every Secret with it"
    : rewrites
      ? "finish encrypting every Secret with the newest key"
      : "give every API server all the keys for Secrets";
  const restarts = switches ? ["kube-apiserver"] : [];
  return create(ChangeSchema, { step: KEY_CHANGE, summary, restarts, irreversible: true });
}

function remainingCopies(change: KeyChange | undefined): ProblemInit[] {
  if (!change?.addsKey) return [];
  const history =
    etcdPlacement(change.primary.plan) === "external" ? "the external etcd's history" : "etcd's write-ahead log";
  return [
    {
      code: "secrets-in-clear",
      message: `earlier snapshots and ${history} keep copies in clear of the Secrets that exist now`,
      remedy: `Change the Secrets that matter once this has been applied, and back up ${ENCRYPTION_CONFIG}.`,
      warning: true,
    },
  ];
}

function partialRunProblems(targets: readonly Target[], primary: Target, leftOut: readonly PlanNode[]): ProblemInit[] {
  const controlPlanes = targets.filter(({ node }) => isControlPlane(node));
  const nodes = leftOut.filter(isControlPlane).map(({ name }) => name);
  const remedy = "Apply the plan to all control planes at once. One that is lost needs --remove-node.";
  // A control plane that joins gets the primary's keys.
  const holders = controlPlanes.map((target) => (hasJoined(target) ? target : primary));
  if (holders.some((holder) => !usesKeyFile(holder) || encryptionOf(holder).keys.length === 0)) {
    const message = "the keys for Secrets must go to every control plane, and this run leaves some out";
    return [{ code: "change-refused", message, remedy, nodes }];
  }
  if (!encryptionWork([primary, ...holders]).rewrites) return [];
  const message =
    "not every Secret is under the newest key yet, and a run that leaves out a control plane cannot finish that";
  return [{ code: "secrets-in-clear", message, remedy, nodes, warning: true }];
}
