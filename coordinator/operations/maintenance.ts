import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { create } from "@bufbuild/protobuf";
import { verificationSteps } from "../../compile/cluster/node-steps.ts";
import type { Artifact } from "../../compile/core/artifact.ts";
import { distributionOf, type Plan } from "../../compile/core/plan.ts";
import { blobsIn } from "../../compile/core/steps.ts";
import type { Target } from "../../compile/core/target.ts";
import { GraphBuilder } from "../../compile/graph/builder.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { etcdPlacement, isCoreNode, runsEtcd } from "../../plan/model/etcd.ts";
import { inCluster, isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { secretsOf } from "../../plan/secrets.ts";
import { measure } from "../../shared/blobs/digest.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import type { Blob } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { EtcdRestoreOperation } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { planAsFound } from "../assess/adoption.ts";
import { type OperationContext, storedPlan } from "../assess/context.ts";
import { healthiestFirst } from "../assess/health.ts";
import { resolve } from "../assess/resolve.ts";
import { quorumRefusals } from "../assess/step-refusals.ts";
import { asWarnings, factsByName, survey } from "../assess/survey.ts";
import { addKeysForRestore, addRotation, refuseUnencrypted, requireSnapshotKeys } from "./encryption.ts";
import { notStarted, type Prepared } from "./prepared.ts";

interface Maintenance {
  /** `concerns` picks the nodes that take part, and `needs` those of them that must answer. */
  concerns(plan: Plan, node: PlanNode): boolean;
  needs(plan: Plan, node: PlanNode): boolean;
  /** Throws if the work cannot be done. It is called once the nodes have shown whether the cluster is adopted. */
  refuse?(plan: Plan): void;
  addTasks(graph: GraphBuilder, targets: readonly Target[]): void | Promise<void>;
}

const HASH_BYTES = 32;

/** Plans a renewal of certificates. Each API server restarts, so nodes go one at a time, and none may be down. */
export function prepareRenewal(_: unknown, context: OperationContext): Promise<Prepared> {
  return prepareMaintenance(context, {
    concerns: isCoreNode,
    needs: isCoreNode,
    addTasks(graph, targets) {
      for (const target of targets) {
        graph.nextWave();
        graph.add(target.node, "renew", distributionOf(target.plan).renewCertificates(target));
      }
    },
  });
}

/** Plans a rotation of the key for Secrets. Every API server must learn the new key, so none may be down. */
export function prepareRotation(_: unknown, context: OperationContext): Promise<Prepared> {
  refuseUnencrypted(storedPlan(context).plan);
  return prepareMaintenance(context, {
    concerns: isCoreNode,
    needs: isCoreNode,
    addTasks: (graph, targets) => addRotation(graph, controlPlanesAmong(targets), context),
  });
}

export function prepareBackup(_: unknown, context: OperationContext): Promise<Prepared> {
  refuseExternal(storedPlan(context).plan);
  return prepareMaintenance(context, {
    concerns: runsEtcd,
    refuse: refuseExternal,
    needs: () => false,
    addTasks(graph, targets) {
      const [first] = healthiestFirst(targets);
      if (first) graph.add(first.node, "backup", distributionOf(first.plan).backUp(first));
    },
  });
}

export async function prepareRestore(
  { snapshot, release }: EtcdRestoreOperation,
  context: OperationContext,
): Promise<Prepared> {
  const { plan } = storedPlan(context);
  refuseExternal(plan);
  if (!snapshot) throw new KkError({ code: "usage", message: "no snapshot was given", remedy: "Upload one first." });
  await checkSnapshot(snapshot, context);
  const verify = (target: Target): ReturnType<typeof verificationSteps> =>
    inCluster(plan, target.node) ? verificationSteps(target) : [];
  return prepareMaintenance(context, {
    concerns: (_, node) => inCluster(plan, node) || runsEtcd(plan, node),
    needs: isCoreNode,
    refuse: refuseRestore,
    async addTasks(graph, targets) {
      const path = await context.artifacts.cached(snapshot);
      if (path !== undefined) await requireSnapshotKeys(path, controlPlanesAmong(targets));
      const addRewrite = addKeysForRestore(graph, controlPlanesAmong(targets));
      const releases = await etcdReleasesFor(plan, targets, release, context);
      const phases = distributionOf(plan).restore(snapshot, `restore-${Date.now()}`, releases);
      for (const phase of [...phases, { name: "verify", steps: verify }]) {
        graph.nextWave();
        for (const target of targets) {
          const steps = phase.steps(target);
          graph.add(target.node, phase.name, steps, { blobs: blobsIn(steps) });
        }
      }
      addRewrite();
    },
  });
}

export function refuseExternal(plan: Plan): void {
  if (etcdPlacement(plan) !== "external") return;
  const remedy = "Back it up and restore it with the tools of whoever runs it.";
  throw new KkError({ code: "change-refused", message: "this cluster's etcd is external", remedy });
}

function controlPlanesAmong(targets: readonly Target[]): Target[] {
  return targets.filter(({ node }) => isControlPlane(node));
}

function refuseRestore(plan: Plan): void {
  const { restoreRefusal } = distributionOf(plan);
  if (restoreRefusal) throw new KkError({ code: "change-refused", ...restoreRefusal });
}

/** Plans work on some nodes of a stored cluster. */
export async function prepareMaintenance(
  context: OperationContext,
  { concerns, needs, refuse, addTasks }: Maintenance,
): Promise<Prepared> {
  const { plan: written, input, podSubnets } = storedPlan(context);
  kubernetesOf(written);
  const asked = written.spec.nodes.filter((node) => isControlPlane(node) || concerns(written, node));
  const answers = await survey(written, asked, context);
  const plan = planAsFound(written, answers.found);
  refuse?.(plan);
  const found = answers.found.filter(({ node }) => concerns(plan, node)).map((surveyed) => ({ ...surveyed, plan }));
  const unreachable = answers.unreachable.filter(({ node }) => concerns(plan, node));
  const missed = unreachable.filter(({ node }) => found.length === 0 || needs(plan, node));
  if (missed.length > 0) return notStarted(missed.flatMap(({ problems }) => problems));
  const { resolved } = await resolve(plan, input, { found, leaving: [] }, context);
  const graph = new GraphBuilder();
  await addTasks(
    graph,
    found.map((surveyed) => ({ ...surveyed, resolved })),
  );
  const refused = await quorumRefusals(graph.tasks, found, context);
  if (refused.length > 0) return notStarted(refused);
  return {
    ...notStarted(asWarnings(unreachable, "It is left out.")),
    graph: create(TaskGraphSchema, { tasks: graph.tasks, secrets: secretsOf(plan) }),
    facts: factsByName(found),
    podSubnets,
  };
}

/** Checks that a snapshot ends with its own SHA-256. k3s does so only after it has stopped and set its data aside. */
export async function checkSnapshot(snapshot: Blob, { artifacts }: OperationContext): Promise<void> {
  const path = await artifacts.cached(snapshot);
  // The snapshot is on another replica, and cannot be checked here.
  if (path === undefined) return;
  const end = (await stat(path)).size - HASH_BYTES;
  if (end > 0) {
    const { digest } = await measure(createReadStream(path, { end: end - 1 }));
    if (digest === `sha256:${(await buffer(createReadStream(path, { start: end }))).toString("hex")}`) return;
  }
  throw new KkError({
    code: "blob-invalid",
    message: "the file is not a whole snapshot of etcd: it does not end with its own checksum",
    remedy: "Nothing was changed. Copy the file again, or take another snapshot from `kkctl etcd list`.",
  });
}

/** Gets etcd's release archive for each node that needs one into the cache. `given` takes the place of a download. */
export async function etcdReleasesFor(
  plan: Plan,
  targets: readonly Target[],
  given: Blob | undefined,
  context: OperationContext,
): Promise<Map<string, Blob>> {
  const { restoreRelease } = distributionOf(plan);
  if (given && !restoreRelease) {
    const message = "this cluster restores with its own program, and can use no release of etcd";
    throw new KkError({ code: "usage", message, remedy: "Leave out --etcd-archive." });
  }
  const releases = new Map<string, Blob>();
  for (const target of targets) {
    const needed = restoreRelease?.(target);
    const release = given ?? (needed && (await download(needed, plan, context)));
    if (release) releases.set(target.node.name, release);
  }
  return releases;
}

async function download(release: Artifact, plan: Plan, { artifacts, signal }: OperationContext): Promise<Blob> {
  try {
    const blob = await artifacts.resolve(release, plan, signal);
    await artifacts.fetch(release, blob, plan, signal);
    return blob;
  } catch (cause) {
    if (signal.aborted) throw cause;
    const message = `this cluster's etcd image has no etcdutl, and ${messageOf(cause)}`;
    const remedy = `Nothing was changed. Get https://${release.key}, and give it with --etcd-archive.`;
    throw new KkError({ code: "download-failed", message, remedy }, { cause });
  }
}
