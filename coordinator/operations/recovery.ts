import { create } from "@bufbuild/protobuf";
import { backupNowSteps, whyNoRecovery } from "../../compile/cluster/backups.ts";
import { hasLostKeys, isEncrypted } from "../../compile/cluster/encryption.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { hasJoined, type Surveyed } from "../../compile/core/target.ts";
import { planFromInput } from "../../compile/load.ts";
import { changedFields } from "../../compile/refusals/cluster.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import { BACKED_UP_FILES } from "../../shared/backup/names.ts";
import { requireLongPassphrase } from "../../shared/coordinator-home/backup-file.ts";
import { hasFailure, KkError, problem } from "../../shared/errors.ts";
import type { BackupOperation, ClusterRestore } from "../../shared/gen/kkctl/v1/backup_pb.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type ApplyOptions, PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { publicKeyHash } from "../../shared/tls/key-hash.ts";
import { compareVersions, formatVersion } from "../../shared/values/version.ts";
import { backupSealOf } from "../assess/backup-seal.ts";
import { type OperationContext, storedPlan } from "../assess/context.ts";
import { healthiestFirst } from "../assess/health.ts";
import { survey } from "../assess/survey.ts";
import type { LoadedRevision } from "../store/plan-store.ts";
import { prepareApply } from "./apply.ts";
import { checkSnapshot, etcdReleasesFor, prepareMaintenance } from "./maintenance.ts";
import { notStarted, type Prepared } from "./prepared.ts";

/** Plans a backup of the whole cluster, on its healthiest control plane. */
export async function prepareClusterBackup(
  { passphrase: given, keepCopy }: BackupOperation,
  context: OperationContext,
): Promise<Prepared> {
  const { plan, input, podSubnets } = storedPlan(context);
  refuseUnrecoverable(plan);
  const { s3, passphrase: planned } = kubernetesOf(plan).etcd.backup;
  const passphrase = given || planned;
  // The bucket gets only what the plan's passphrase opens.
  const sends = s3 !== undefined && passphrase === planned;
  if (typeof passphrase !== "string") {
    const remedy = "Give --passphrase-file, or set kubernetes.etcd.backup.passphrase in the plan.";
    throw new KkError({ code: "usage", message: "a backup needs a passphrase", remedy });
  }
  if (!sends && !keepCopy) {
    const remedy = s3
      ? "Give --out FILE, or use the plan's passphrase."
      : "Give --out FILE, or give the plan a bucket.";
    throw new KkError({ code: "usage", message: "the backup has nowhere to go", remedy });
  }
  requireLongPassphrase(passphrase);
  const seal = await backupSealOf({ plan, input, podSubnets }, passphrase);
  return prepareMaintenance(context, {
    concerns: (_, node) => isControlPlane(node),
    needs: () => false,
    refuse: refuseUnrecoverable,
    addTasks(graph, targets) {
      const able = healthiestFirst(targets).filter(({ facts }) => hasFeature(facts, "backups"));
      const first = able.find((target) => !hasLostKeys(target)) ?? able[0];
      if (first) return void graph.add(first.node, "backup", backupNowSteps(first, seal, { sends, keepCopy }));
      const message = "the control planes' agents are too old to make a backup";
      throw new KkError({ code: "host-unsupported", message, remedy: "Run `kkctl agent upgrade`." });
    },
  });
}

/** Plans the apply that builds a lost cluster again, with its first control plane made from the backup. */
export async function prepareClusterRestore(
  loaded: LoadedRevision,
  options: ApplyOptions,
  backup: ClusterRestore,
  context: OperationContext,
): Promise<Prepared> {
  const { plan } = loaded;
  if (!backup.snapshot || !backup.plan || options.limit.length > 0) {
    const message = "a restore takes a backup's snapshot and plan, and no limit";
    throw new KkError({ code: "usage", message, remedy: "Start it with `kkctl restore`." });
  }
  refuseUnrecoverable(plan);
  await checkSnapshot(backup.snapshot, context);
  const before = planFromInput(create(PlanInputSchema, { document: backup.plan.document }));
  const { found } = await survey(plan, plan.spec.nodes, context);
  const problems = [...planRefusals(plan, before, backup), ...hostProblems(found, backup)];
  if (hasFailure(problems)) return notStarted(problems);

  const resolved = { addresses: new Map(), podSubnets: new Map(), blobs: new Map() };
  const first = found.filter(({ node }) => isControlPlane(node)).slice(0, 1);
  const targets = first.map((surveyed) => ({ ...surveyed, resolved }));
  const [release] = (await etcdReleasesFor(plan, targets, backup.release, context)).values();
  const listed = new Set(plan.spec.nodes.map(({ name }) => name));
  const replaced = before.spec.nodes.filter((node) => isControlPlane(node) && !listed.has(node.name));
  const recovery = { backup: { ...backup, release }, replaced: replaced.map(({ name }) => name) };
  const prepared = await prepareApply(loaded, options, { ...context, recovery });
  return { ...prepared, problems: [...problems, ...prepared.problems] };
}

function refuseUnrecoverable(plan: Plan): void {
  const advice = whyNoRecovery(plan);
  if (advice) throw new KkError({ code: "change-refused", ...advice });
}

/** Refuses a plan that the backup's data would not run under. */
function planRefusals(plan: Plan, before: Plan, { pki }: ClusterRestore): Problem[] {
  const refuse = (field: string, message: string, remedy: string): Problem =>
    problem({ code: "change-refused", message, remedy, source: plan.locate("kubernetes", field) });
  const problems = changedFields(plan, before);
  // Workers may have been upgraded since the backup. An API server reads the data of the minor version before its own.
  const [was, is] = [kubernetesOf(before).version, kubernetesOf(plan).version];
  if (compareVersions(is, was) < 0 || is.minor > was.minor + 1) {
    const remedy = `Restore with that, or with a later version up to v${was.major}.${was.minor + 1}.x.`;
    problems.push(refuse("version", `the backup is of ${formatVersion(was)}`, remedy));
  }
  const hasKeys = BACKED_UP_FILES.every((name) => name in pki);
  if (isEncrypted(plan) && !hasKeys)
    problems.push(refuse("encryption", "the backup has no keys for Secrets", "Turn it on after the restore."));
  if (!isEncrypted(plan) && isEncrypted(before) && hasKeys)
    problems.push(refuse("encryption", "the backup's Secrets are encrypted", "Leave encryption on."));
  return problems;
}

/** Refuses hosts that are in another cluster, and a control plane that is not lost. */
function hostProblems(found: readonly Surveyed[], { pki, snapshot }: ClusterRestore): Problem[] {
  const namesOf = (nodes: readonly Surveyed[]): string[] => nodes.map(({ node }) => node.name);
  const joined = found.filter(hasJoined);
  const ca = publicKeyHash(pki["ca.crt"] ?? "");
  const strangers = joined.filter(({ facts }) => facts.kubernetes?.caHash !== ca);
  if (strangers.length > 0) {
    const message = "the host is in another cluster than the backup's: their CAs differ";
    return [
      problem({
        code: "change-refused",
        message,
        remedy: "Check the backup and the address.",
        nodes: namesOf(strangers),
      }),
    ];
  }
  const running = joined.filter(({ facts }) => facts.kubernetes?.controlPlane);
  if (running.length === 0) return [];
  const nodes = namesOf(running);
  if (running.some(({ facts }) => facts.kubernetes?.restoredFrom === snapshot?.digest)) {
    const message = "the cluster has been restored from this backup already, so the run only finishes that";
    return [
      problem({ code: "restored-already", message, remedy: "Its data stays as it is now.", nodes, warning: true }),
    ];
  }
  if (running.some(({ facts }) => facts.kubernetes?.restoredFrom)) {
    const message = "the host is a control plane of the cluster, which has been restored from another backup";
    const remedy = "To finish that restore, name its backup in full. To restore this one, use new hosts.";
    return [problem({ code: "change-refused", message, remedy, nodes })];
  }
  const message = "the host is still a control plane of the cluster, and a restore builds only new ones";
  const remedy =
    "If the cluster works, replace the lost control planes with `kkctl apply`. If it has lost its quorum, power this host off for good, and restore onto new ones.";
  return [problem({ code: "change-refused", message, remedy, nodes })];
}
