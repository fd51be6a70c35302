import { create } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import { step } from "../../compile/core/steps.ts";
import type { Surveyed } from "../../compile/core/target.ts";
import { GraphBuilder } from "../../compile/graph/builder.ts";
import { blobsFor, type NodeWork } from "../../compile/graph/work.ts";
import { planFromInput } from "../../compile/load.ts";
import { ownRegistryArtifacts, ownRegistrySteps, registryCheckSteps } from "../../compile/registry/own-registry.ts";
import { registryNode } from "../../plan/model/nodes.ts";
import { secretsOf } from "../../plan/secrets.ts";
import { hasFailure } from "../../shared/errors.ts";
import { type Blob, BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type OwnRegistryState,
  OwnRegistryStateSchema,
  type PlanInput,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import type { OperationContext } from "../assess/context.ts";
import { providedBy } from "../assess/resolve.ts";
import { factsByName, type Inspection, inspect, type Survey, survey } from "../assess/survey.ts";
import { notStarted, type Prepared } from "./prepared.ts";

/** With no `input`, only the CA is told. */
export async function ownRegistryState(
  plan: Plan,
  input: PlanInput | undefined,
  context: OperationContext,
): Promise<OwnRegistryState | undefined> {
  const [surveyed] = (await surveyRegistry(plan, context)).found;
  if (!surveyed) return undefined;
  if (!input) return create(OwnRegistryStateSchema, { caPem: surveyed.facts.registryCaPem });
  // Asking never goes to a publisher. What cannot be told without one, a run will tell.
  const remembered = await Promise.all(
    ownRegistryArtifacts(surveyed).map(
      async (artifact) => artifact.key in providedBy(input) || context.artifacts.remembered(artifact, plan),
    ),
  );
  const work = remembered.every(Boolean) ? await assessRegistry(surveyed, input, context) : undefined;
  const current = work !== undefined && work.changes.length + work.problems.length === 0;
  return create(OwnRegistryStateSchema, { current, caPem: surveyed.facts.registryCaPem });
}

/** The one part of a plan that may come before the rest is checked: the checks need it to pull from. */
export async function prepareRegistry(input: PlanInput, context: OperationContext): Promise<Prepared> {
  const plan = planFromInput(input);
  const { found, unreachable } = await surveyRegistry(plan, context);
  const [surveyed] = found;
  if (!surveyed) return notStarted(unreachable.flatMap(({ problems }) => problems));
  const work = await assessRegistry(surveyed, input, context);
  if (hasFailure(work.problems)) return notStarted(work.problems);

  const blobs = blobsFor(work);
  for (const artifact of ownRegistryArtifacts(surveyed)) {
    for (const blob of artifact.key in providedBy(input) ? [] : blobs)
      await context.artifacts.fetch(artifact, blob, plan, context.signal);
  }
  const value = { units: [OWN_REGISTRY.unit], timeoutSeconds: plan.spec.rollout.healthTimeout };
  const steps = [...work.program.install, step("health", { case: "health", value }), ...registryCheckSteps(plan)];
  const graph = new GraphBuilder();
  graph.add(surveyed.node, "registry", steps, { blobs, revertible: true });
  const policy = { secrets: secretsOf(plan), rollBack: plan.spec.rollout.onFailure === "rollback" };
  return {
    ...notStarted(work.problems),
    graph: create(TaskGraphSchema, { tasks: graph.tasks, ...policy }),
    facts: factsByName(found),
  };
}

function surveyRegistry(plan: Plan, context: OperationContext): Promise<Survey> {
  const node = registryNode(plan.spec);
  return survey(plan, node ? [node] : [], context);
}

async function assessRegistry(
  surveyed: Surveyed,
  input: PlanInput,
  context: OperationContext,
): Promise<NodeWork & Inspection> {
  const { plan } = surveyed;
  const provided = providedBy(input);
  const blobs = new Map<string, Blob>();
  for (const artifact of ownRegistryArtifacts(surveyed)) {
    const { digest } = provided[artifact.key] ?? (await context.artifacts.resolve(artifact, plan, context.signal));
    blobs.set(artifact.key, create(BlobSchema, { digest }));
  }
  const target = { ...surveyed, resolved: { addresses: new Map(), podSubnets: new Map(), blobs } };
  const steps = ownRegistrySteps(target);
  const inspection = await inspect(target, { steps, secrets: secretsOf(plan) }, context);
  return { target, program: { install: steps, settle: [] }, ...inspection };
}
