import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import type { EtcdRestoreOperation } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { adoptedControlPlane, asAdopted } from "../compile/adoption/view.ts";
import { distributionOf } from "../compile/distributions.ts";
import { etcdPlacement, isCoreNode, runsEtcd } from "../compile/etcd/placement.ts";
import { blobsIn, GraphBuilder } from "../compile/graph/builder.ts";
import { verificationSteps } from "../compile/kubernetes/node-steps.ts";
import { kubernetesOf } from "../compile/kubernetes/spec.ts";
import { inCluster, isControlPlane, type Target } from "../compile/target.ts";
import { secretsOf } from "../plan/index.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import type { OperationContext, Prepared } from "./operation.ts";
import { notStarted, storedPlan } from "./prepared.ts";
import { quorumRefusals } from "./quorum.ts";
import { resolve } from "./resolve.ts";
import { checkSnapshot, releasesFor } from "./restore-inputs.ts";
import { healthiestFirst } from "./serving.ts";
import { asWarnings, factsByName, survey } from "./survey.ts";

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
    refuse: refuseAdopted,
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

function refuseAdopted({ adopted }: Plan): void {
  if (!adopted) return;
  const message = "kkctl does not restore an adopted cluster, whose etcd it did not set up";
  throw new KkError({ code: "change-refused", message, remedy: "Restore the snapshot with etcdutl." });
}

async function prepare(
  context: OperationContext,
  { concerns, needs, refuse, addTasks }: Maintenance,
): Promise<Prepared> {
  const { plan: written, input, podSubnets } = storedPlan(context);
  kubernetesOf(written);
  const asked = written.spec.nodes.filter((node) => isControlPlane(node) || concerns(written, node));
  const answers = await survey(written, asked, context);
  const controlPlane = adoptedControlPlane(written, answers.found);
  const plan = controlPlane ? asAdopted(written, controlPlane) : written;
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
