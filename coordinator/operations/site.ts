import { isDeepStrictEqual } from "node:util";
import { create } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import { step } from "../../compile/core/steps.ts";
import type { Surveyed } from "../../compile/core/target.ts";
import { GraphBuilder } from "../../compile/graph/builder.ts";
import { blobsFor, type NodeWork } from "../../compile/graph/work.ts";
import { ownRegistryArtifacts, registryCheckSteps, registryRunSteps } from "../../compile/registry/own-registry.ts";
import { needsRegistryCa, withRegistryCa } from "../../plan/edit.ts";
import { registryNode } from "../../plan/model/nodes.ts";
import { requirePinned } from "../../plan/pins.ts";
import { secretsOf } from "../../plan/secrets.ts";
import { lastOfEach } from "../../shared/collections.ts";
import { hasFailure, toKkError } from "../../shared/errors.ts";
import { type BundleContents, BundleContentsSchema } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import { type Blob, BlobSchema, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type ApplyOptions,
  type OwnRegistryState,
  OwnRegistryStateSchema,
  type PlanInput,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import type { OperationContext } from "../assess/context.ts";
import { refusals } from "../assess/plan-changes.ts";
import { providedBy } from "../assess/resolve.ts";
import { factsByName, type Inspection, inspect, type Survey, survey } from "../assess/survey.ts";
import type { LoadedRevision } from "../store/plan-store.ts";
import { diffPlan } from "./diff.ts";
import { notStarted, type Prepared } from "./prepared.ts";

/** The state of the plan's own registry, as its node reports it. With no `input`, only its CA is read. */
export async function ownRegistryState(
  plan: Plan,
  input: PlanInput | undefined,
  context: OperationContext,
): Promise<OwnRegistryState | undefined> {
  const [surveyed] = (await surveyRegistry(plan, context)).found;
  if (!surveyed) return undefined;
  if (!input) return create(OwnRegistryStateSchema, { caPem: surveyed.facts.registryCaPem });
  // This question must not wait for a publisher. A registry whose program has no known digest counts as not current.
  const remembered = await Promise.all(
    ownRegistryArtifacts(surveyed).map(
      async (artifact) => artifact.key in providedBy(input) || context.artifacts.remembered(artifact, plan),
    ),
  );
  const work = remembered.every(Boolean) ? await assessRegistry(surveyed, input, context) : undefined;
  const current = work !== undefined && work.changes.length + work.problems.length === 0;
  return create(OwnRegistryStateSchema, { current, caPem: surveyed.facts.registryCaPem });
}

/** The plan with all that its site has already: what earlier bundles brought, and the CA of its own registry. */
export async function withSite(sent: LoadedRevision, context: OperationContext): Promise<LoadedRevision> {
  const bundle = mergeContents(context.stored?.input.bundle, sent.input.bundle);
  const registry = needsRegistryCa(sent.plan) ? await ownRegistryState(sent.plan, undefined, context) : undefined;
  return withRegistryCa({ ...sent, input: { ...sent.input, bundle } }, registry?.caPem);
}

/** Plans the set-up of the plan's own registry. It comes before the plan's other checks, which need to pull from it. */
export async function prepareRegistry(
  loaded: LoadedRevision,
  options: ApplyOptions,
  context: OperationContext,
): Promise<Prepared> {
  const { plan, input } = loaded;
  const refused = refusals(plan, context.stored, options);
  if (hasFailure(refused)) return notStarted(refused);
  const foreseen = await foreseenRefusals(loaded, options, context);
  if (foreseen.length > 0) return notStarted(foreseen);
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

/**
 * What the apply would refuse too late: a wrong pin once the registry's program is installed, and anything at all once
 * the registry has a login or a certificate that the nodes lack.
 */
async function foreseenRefusals(
  loaded: LoadedRevision,
  options: ApplyOptions,
  context: OperationContext,
): Promise<Problem[]> {
  const { digests, pinnedOnly } = loaded.plan.spec.downloads;
  const locksOut = context.stored !== undefined && changesAccess(context.stored.plan, loaded.plan);
  if (!locksOut && !pinnedOnly && Object.keys(digests).length === 0) return [];
  const isPin = ({ code }: Problem): boolean => ["digest-mismatch", "download-unpinned"].includes(code);
  const problems = await diffPlan(loaded, options, context, async () => "").then(
    (found) => found.problems.filter((one) => locksOut || isPin(one)),
    // A diff that cannot be finished may have needed the very registry that is about to be set up.
    (caught: unknown) => toKkError(caught).problems.filter(isPin),
  );
  return problems.filter(({ warning }) => !warning);
}

function changesAccess(from: Plan, to: Plan): boolean {
  return registryNode(from.spec) !== undefined && !isDeepStrictEqual(registryCheckSteps(from), registryCheckSteps(to));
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
    requirePinned(plan, artifact.key, digest, "of the registry's program");
    blobs.set(artifact.key, create(BlobSchema, { digest }));
  }
  const target = { ...surveyed, resolved: { addresses: new Map(), podSubnets: new Map(), blobs } };
  const steps = registryRunSteps(target);
  const inspection = await inspect(target, { steps, secrets: secretsOf(plan) }, context);
  return { target, program: { install: steps, settle: [] }, ...inspection };
}

/** Merges the contents of bundles, so that a later apply does not need the earlier bundles again. */
function mergeContents(
  earlier: BundleContents | undefined,
  later: BundleContents | undefined,
): BundleContents | undefined {
  if (!later) return earlier;

  return create(BundleContentsSchema, {
    downloads: { ...earlier?.downloads, ...later.downloads },
    kubeadmImages: { ...earlier?.kubeadmImages, ...later.kubeadmImages },
    images: lastOfEach([...(earlier?.images ?? []), ...later.images], ({ source, arch }) => `${source} ${arch}`),
    packageSets: lastOfEach(
      [...(earlier?.packageSets ?? []), ...later.packageSets],
      ({ os, version, arch }) => `${os} ${version} ${arch}`,
    ),
  });
}
