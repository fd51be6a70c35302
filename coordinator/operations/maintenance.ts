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
import { notStarted, type Prepared } from "./prepared.ts";

interface Maintenance {
  /** The nodes that it concerns, and those of them that it cannot do without. */
  concerns(plan: Plan, node: PlanNode): boolean;
  needs(plan: Plan, node: PlanNode): boolean;
  /** Throws if it cannot be done, now that the nodes have shown whether the cluster is an adopted one. */
  refuse?(plan: Plan): void;
  addTasks(graph: GraphBuilder, targets: readonly Target[]): void | Promise<void>;
}

/** One node at a time, and not while one is down, since each API server restarts. */
export function prepareRenewal(_: unknown, context: OperationContext): Promise<Prepared> {
  return prepare(context, {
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

export function prepareBackup(_: unknown, context: OperationContext): Promise<Prepared> {
  refuseExternal(storedPlan(context).plan);
  return prepare(context, {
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
  return prepare(context, {
    concerns: (_, node) => inCluster(plan, node) || runsEtcd(plan, node),
    needs: isCoreNode,
    refuse: refuseRestore,
    async addTasks(graph, targets) {
      const releases = await releasesFor(plan, targets, release, context);
      const phases = distributionOf(plan).restore(snapshot, `restore-${Date.now()}`, releases);
      for (const phase of [...phases, { name: "verify", steps: verify }]) {
        graph.nextWave();
        for (const target of targets) {
          const steps = phase.steps(target);
          graph.add(target.node, phase.name, steps, { blobs: blobsIn(steps) });
        }
      }
    },
  });
}

export function refuseExternal(plan: Plan): void {
  if (etcdPlacement(plan) !== "external") return;
  const remedy = "Back it up and restore it with the tools of whoever runs it.";
  throw new KkError({ code: "change-refused", message: "this cluster's etcd is external", remedy });
}

function refuseRestore(plan: Plan): void {
  const { restoreRefusal } = distributionOf(plan);
  if (restoreRefusal) throw new KkError({ code: "change-refused", ...restoreRefusal });
}

async function prepare(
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

const HASH_BYTES = 32;

/** A whole snapshot ends with its own SHA-256. k3s looks at that only once it has stopped and set its data aside. */
export async function checkSnapshot(snapshot: Blob, { artifacts }: OperationContext): Promise<void> {
  const path = await artifacts.cached(snapshot);
  // Another replica has it.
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

/** By node, the release archive of etcd that was given, or that the node needs. Each is in the cache afterwards. */
export async function releasesFor(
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
