import { createReadStream } from "node:fs";
import {
  encryptionOf,
  encryptionRefusals,
  encryptionWork,
  isEncrypted,
  keysOn,
  usesKeyFile,
} from "../../compile/cluster/encryption.ts";
import type { Plan } from "../../compile/core/plan.ts";
import type { Target } from "../../compile/core/target.ts";
import type { GraphBuilder } from "../../compile/graph/builder.ts";
import { addKeySharing, addKeySwitch } from "../../compile/graph/encryption.ts";
import { ENCRYPTION_CONFIG, KEY_NAME, newestKey, storedPrefix } from "../../shared/encryption.ts";
import { KkError } from "../../shared/errors.ts";
import { someOf } from "../../shared/words.ts";
import type { OperationContext } from "../assess/context.ts";
import { healthiestFirst, whyNotServing } from "../assess/health.ts";

/** More than the start of an encrypted value takes, so that one which two chunks share is found. */
const OVERLAP_BYTES = 100;

export function refuseUnencrypted(plan: Plan): void {
  if (isEncrypted(plan)) return;
  throw new KkError({
    code: "change-refused",
    message: `the plan ${plan.name} does not encrypt Secrets`,
    remedy: "Apply it with `kubernetes.encryption: {enabled: true}`. k3s has its own `k3s secrets-encrypt`.",
  });
}

/** Adds the tasks of a rotation on all the control planes. If they show an unfinished one, it is finished instead. */
export function addRotation(
  graph: GraphBuilder,
  controlPlanes: readonly Target[],
  { note }: Pick<OperationContext, "note">,
): void {
  const primary = readyPrimary(controlPlanes);
  const { rewrites, switches } = encryptionWork(controlPlanes);
  if (rewrites) note(`finishing the change to ${newestKey(keysOn(controlPlanes))}, and making no other key`);
  else if (controlPlanes.every((target) => encryptionOf(target).rewrittenWith === undefined)) {
    const message = whyNotServing(primary) ?? "no API server says whether the last rotation was finished";
    throw new KkError({ code: "cluster-not-ready", message, remedy: "Run the command again once the API answers." });
  }
  const change = { controlPlanes, primary, addsKey: !rewrites, switches: switches || !rewrites, rewrites: true };
  addKeySwitch(graph, change, addKeySharing(graph, change));
}

/**
 * Prepares the keys' part in a restore. Every API server gets all the keys before it starts on the snapshot, and the
 * function that this returns adds the tasks that put the restored Secrets under the newest.
 */
export function addKeysForRestore(graph: GraphBuilder, controlPlanes: readonly Target[]): () => void {
  if (!controlPlanes.every((target) => isEncrypted(target.plan) && usesKeyFile(target))) return () => {};
  const { switches } = encryptionWork(controlPlanes);
  const change = { controlPlanes, primary: readyPrimary(controlPlanes), addsKey: false, switches, rewrites: true };
  const shared = addKeySharing(graph, change);
  return () => addKeySwitch(graph, change, shared);
}

/** Refuses a snapshot whose Secrets need a key that the API servers do not have. */
export async function requireSnapshotKeys(path: string, controlPlanes: readonly Target[]): Promise<void> {
  const held = keysOn(controlPlanes.filter(usesKeyFile));
  const pattern = new RegExp(storedPrefix(`(${KEY_NAME.source})`), "g");
  const missing = new Set<string>();
  let text = "";
  for await (const chunk of createReadStream(path, { encoding: "latin1" })) {
    text = text.slice(-OVERLAP_BYTES) + chunk;
    for (const [, name = ""] of text.matchAll(pattern)) if (!held.includes(name)) missing.add(name);
  }
  if (missing.size === 0) return;
  throw new KkError({
    code: "change-refused",
    message: `the snapshot's Secrets are encrypted with ${someOf([...missing].sort())}, which this cluster does not have`,
    remedy: `Nothing was changed. Build the cluster with \`encryption\` and with the snapshot's own ${ENCRYPTION_CONFIG} on its first control plane.`,
  });
}

/** The control plane to work through. It throws unless all are set to use the keys. */
function readyPrimary(controlPlanes: readonly Target[]): Target {
  const [primary] = healthiestFirst(controlPlanes);
  const refusals = primary ? encryptionRefusals(primary.plan, controlPlanes) : [];
  if (refusals.length > 0) throw new KkError(refusals);
  const nodes = controlPlanes.filter((target) => !usesKeyFile(target)).map(({ node }) => node.name);
  if (primary && nodes.length === 0) return primary;
  const message = "the node's API server is not set to use the keys for Secrets yet";
  throw new KkError({ code: "change-refused", message, remedy: "Apply the plan first.", nodes });
}
