import { posix } from "node:path";
import { create } from "@bufbuild/protobuf";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { runsEtcd } from "../../plan/model/etcd.ts";
import { encryptsSecrets } from "../../plan/model/hardening.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import { ENCRYPTION_CONFIG, ENCRYPTION_FLAG, newestKey, PUT_KEYS_BACK } from "../../shared/encryption.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type EncryptionFacts,
  EncryptionFactsSchema,
  type SecretStore,
  SecretStoreSchema,
} from "../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { Plan } from "../core/plan.ts";
import { type StepKind, step } from "../core/steps.ts";
import { addressOf, hasJoined, type Surveyed, type Target } from "../core/target.ts";
import { apiServerPort } from "./endpoint.ts";
import { etcdAccess } from "./etcd.ts";

/** Whether the plan has a cluster whose Secrets are encrypted at rest. */
export function isEncrypted({ spec: { kubernetes } }: Plan): boolean {
  return kubernetes !== undefined && encryptsSecrets(kubernetes);
}

export function encryptionOf({ facts }: Surveyed): EncryptionFacts {
  return facts.kubernetes?.encryption ?? create(EncryptionFactsSchema);
}

/** Whether the node's API server is set to use kkctl's file of keys. */
export function usesKeyFile(surveyed: Surveyed): boolean {
  return encryptionOf(surveyed).configFile === ENCRYPTION_CONFIG;
}

/** Whether the node's API server could not start again, as its keys are only in its memory. */
export function hasLostKeys(surveyed: Surveyed): boolean {
  return usesKeyFile(surveyed) && encryptionOf(surveyed).keys.length === 0;
}

/** The names of all the keys that these nodes have, oldest first. */
export function keysOn(nodes: readonly Surveyed[]): string[] {
  return [...new Set(nodes.flatMap((surveyed) => encryptionOf(surveyed).keys))].sort();
}

/** What is left to do before all Secrets are under one key. Both are false if nothing is. */
export interface EncryptionWork {
  /** Some API server lacks a key, or does not write with the newest. */
  readonly switches: boolean;
  /** Some Secret may be stored in another way than with the newest key. */
  readonly rewrites: boolean;
}

/** Judges from what the control planes have now, so it does not matter which run got how far. */
export function encryptionWork(controlPlanes: readonly Surveyed[]): EncryptionWork {
  const keys = keysOn(controlPlanes);
  const newest = newestKey(keys);
  const found = controlPlanes.map(encryptionOf);
  const writesOtherwise = found.some(({ writeKey }) => writeKey !== newest);
  return {
    switches: writesOtherwise || found.some((facts) => facts.restartDue || facts.keys.length < keys.length),
    rewrites: writesOtherwise || found.some(({ rewrittenWith = newest }) => rewrittenWith !== newest),
  };
}

/** Refuses what would leave Secrets that no API server can read. */
export function encryptionRefusals(plan: Plan, found: readonly Surveyed[]): Problem[] {
  const controlPlanes = found.filter(({ node }) => isControlPlane(node));
  const running = controlPlanes.filter(hasJoined);
  const refuse = (nodes: readonly Surveyed[], message: string, remedy: string): Problem[] => {
    const [names, source] = [nodes.map(({ node }) => node.name), plan.locate("kubernetes", "encryption")];
    return nodes.length > 0 ? [problem({ code: "change-refused", message, remedy, nodes: names, source })] : [];
  };
  const users = running.filter(usesKeyFile);
  if (!isEncrypted(plan)) {
    // No API server writes with a key before all use the file. The first that did may be one that does not answer.
    const mayBeEncrypted = users.length === running.length || users.some((one) => encryptionOf(one).writeKey);
    return refuse(
      mayBeEncrypted ? users : [],
      "the cluster's Secrets are encrypted, and without kubernetes.encryption its API servers could not read them",
      "Give the plan `encryption: {enabled: true}`. kkctl does not turn encryption off.",
    );
  }
  const damaged = running.filter((one) => encryptionOf(one).failure);
  return [
    ...refuse(
      controlPlanes.filter(({ facts }) => !hasFeature(facts, "hardening")),
      "the node's agent is too old to encrypt Secrets",
      "Run `kkctl agent upgrade` first.",
    ),
    ...refuse(
      running.filter((one) => encryptionOf(one).configFile && !usesKeyFile(one)),
      `the API server has its own --${ENCRYPTION_FLAG}, and with kkctl's keys it could not read what that has encrypted`,
      "Keep that flag, with `encryption: {enabled: false}`. To change over, first decrypt the Secrets and take the flag out.",
    ),
    ...damaged.flatMap((one) =>
      refuse(
        [one],
        encryptionOf(one).failure,
        `${PUT_KEYS_BACK} If another control plane has the keys, move this file away and apply again.`,
      ),
    ),
    ...refuse(
      damaged.length === 0 && keysOn(running).length === 0 ? users : [],
      `${ENCRYPTION_CONFIG} is gone from every control plane that answers, and the Secrets cannot be read without it`,
      `${PUT_KEYS_BACK} Restart no API server until then: one that runs still has the keys in memory.`,
    ),
  ];
}

/** The step that outputs a control plane's keys. */
export function shareKeysStep({ plan }: Target): Step {
  return encryptionStep(plan, "share", { case: "shareEncryptionKeys", value: {} });
}

/** The step that makes a key which is newer than the others. */
export function addKeyStep({ plan }: Target, otherKeys: string[]): Step {
  return encryptionStep(plan, "add", { case: "addEncryptionKey", value: { otherKeys } });
}

/** The step that stores the keys which were shared. `writeWithNewest` is safe only once every API server has them. */
export function storeKeysStep({ plan }: Target, value: { writeWithNewest?: boolean; joining?: boolean } = {}): Step {
  return encryptionStep(plan, "store", { case: "storeEncryptionKeys", value });
}

export function loadKeysStep(target: Target): Step {
  return encryptionStep(target.plan, "load", { case: "loadEncryptionKeys", value: accessOf(target) });
}

export function rewriteSecretsStep(target: Target): Step {
  return encryptionStep(target.plan, "rewrite", { case: "rewriteSecrets", value: accessOf(target) });
}

/** Steps that remove the keys, which otherwise outlive a reset as the snapshots that need them do. */
export function keyRemovalSteps({ plan, node }: Surveyed): Step[] {
  if (!isEncrypted(plan) || !isControlPlane(node)) return [];
  const value = { name: "remove the keys for Secrets", argv: ["rm", "-f", ENCRYPTION_CONFIG], timeoutSeconds: 60 };
  return [encryptionStep(plan, "remove", { case: "command", value })];
}

function encryptionStep(plan: Plan, name: string, kind: StepKind): Step {
  return step(`encryption:${name}`, kind, { source: plan.locate("kubernetes", "encryption") });
}

function accessOf(target: Target): {
  controlPlane: { node: string; address: string; port: number };
  store?: SecretStore;
} {
  const { plan, node, resolved } = target;
  const controlPlane = { node: node.name, address: addressOf(target, node), port: apiServerPort(plan) };
  const member = [node, resolved.etcdSeed, ...plan.spec.nodes].find((one) => one && runsEtcd(plan, one));
  if (!member) return { controlPlane };
  const prefix = posix.join("/", kubernetesOf(plan).apiServer.extraArgs["etcd-prefix"] ?? "registry", "secrets/");
  return { controlPlane, store: create(SecretStoreSchema, { etcd: etcdAccess(target, member), prefix }) };
}
