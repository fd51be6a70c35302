import { create, toJsonString } from "@bufbuild/protobuf";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { etcdPlacement } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import { AGENT_FOLDER } from "../../shared/agent-release.ts";
import { BACKUP_SETTINGS, SEALED_PLAN } from "../../shared/backup/names.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { type Advice, problem } from "../../shared/errors.ts";
import {
  type BackupSettings,
  BackupSettingsSchema,
  type S3Bucket,
  S3BucketSchema,
} from "../../shared/gen/kkctl/v1/backup_pb.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { proxyFor } from "../../shared/http/proxy.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import { fileStep, step } from "../core/steps.ts";
import type { BackupSeal, Target } from "../core/target.ts";
import { registryNetwork } from "../registry/network.ts";

/** Why kkctl could not build this cluster again from a backup, if it could not. It then makes none. */
export function whyNoRecovery(plan: Plan): Advice | undefined {
  const { recover, restoreRefusal } = distributionOf(plan);
  if (recover && !restoreRefusal && etcdPlacement(plan) === "stacked") return undefined;
  return {
    message: "whole backups are only for a cluster that kkctl made with kubeadm, with etcd on its control planes",
    remedy: "Keep the snapshots of `kkctl etcd backup` off the nodes, together with the cluster's CAs.",
  };
}

/** Refuses a bucket to which this node would send nothing. */
export function backupProblems({ plan, node, facts }: Target): Problem[] {
  if (!plan.spec.kubernetes?.etcd.backup.s3 || !isControlPlane(node)) return [];
  const old = { message: "the node's agent is too old to send backups", remedy: "Run `kkctl agent upgrade`." };
  const advice = whyNoRecovery(plan) ?? (hasFeature(facts, "backups") ? undefined : old);
  return advice ? [problem({ code: "change-refused", ...advice, nodes: [node.name], source: sourceOf(plan) })] : [];
}

/** The files from which a control plane's timer sends backups, and the proof that the bucket takes them. */
export function bucketSteps(target: Target): Step[] {
  const { plan, facts, resolved } = target;
  if (!sendsBackups(target) || !resolved.backupSeal || !hasFeature(facts, "backups")) return [];
  const settings = `${toJsonString(BackupSettingsSchema, settingsOf(target, resolved.backupSeal, bucketOf(target)))}\n`;
  const options = { sensitive: true, source: sourceOf(plan) };
  return [
    fileStep(SEALED_PLAN, `${Buffer.from(resolved.backupSeal.sealedPlan).toString("base64")}\n`, options),
    fileStep(BACKUP_SETTINGS, settings, options),
    step("backup:bucket", { case: "bucketCheck", value: { settingsDigest: digestOf(settings) } }, options),
  ];
}

/** The command that the timer runs after each snapshot, if the plan has a bucket. */
export function sendCommand(target: Target): string[] | undefined {
  const folder = target.facts.host?.agentFolder || AGENT_FOLDER;
  return sendsBackups(target) ? [`${folder}/bin/kk-agent`, "send-backup"] : undefined;
}

/** Steps that save a snapshot, and make a backup of it. */
export function backupNowSteps(
  target: Target,
  seal: BackupSeal,
  { sends, keepCopy }: { readonly sends: boolean; readonly keepCopy: boolean },
): Step[] {
  const settings = settingsOf(target, seal, sends ? bucketOf(target) : undefined);
  const value = { settings, sealedPlan: seal.sealedPlan, keepCopy };
  return [...distributionOf(target.plan).backUp(target), step("backup:make", { case: "makeBackup", value })];
}

function sendsBackups({ plan, node }: Target): boolean {
  return kubernetesOf(plan).etcd.backup.s3 !== undefined && isControlPlane(node);
}

function settingsOf({ plan, node }: Target, { salt, publicKey }: BackupSeal, s3?: S3Bucket): BackupSettings {
  const { folder, s3: planned } = kubernetesOf(plan).etcd.backup;
  return create(BackupSettingsSchema, { node: node.name, folder, salt, publicKey, s3, keep: planned?.keep });
}

function bucketOf(target: Target): S3Bucket | undefined {
  const { s3 } = kubernetesOf(target.plan).etcd.backup;
  if (!s3) return undefined;
  const { endpoint, bucket, region, virtualHost, prefix = target.plan.name } = s3;
  const proxy = proxyFor(endpoint, { ...target.plan.spec.proxy, noProxy: registryNetwork(target).noProxy });
  const [accessKey, secretKey, caPem] = [s3.accessKey, s3.secretKey, s3.ca].map((text) =>
    typeof text === "string" ? text : "",
  );
  const place = { endpoint: endpoint.origin, bucket, prefix: `${prefix}/`, region, virtualHost };
  return create(S3BucketSchema, { ...place, accessKey, secretKey, caPem, proxy: proxy?.href });
}

function sourceOf(plan: Plan): Problem["source"] {
  return plan.locate("kubernetes", "etcd", "backup", "s3");
}
