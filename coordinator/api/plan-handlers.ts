import { setMaxListeners } from "node:events";
import { create } from "@bufbuild/protobuf";
import { planFromInput } from "../../compile/load.ts";
import { receiveChunks } from "../../shared/blobs/chunks.ts";
import { ApplyOptionsSchema, type PlanInput, PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { parseImageRef } from "../../shared/registry/reference.ts";
import { signNode } from "../access/services.ts";
import type { OperationContext } from "../assess/context.ts";
import { checkImages } from "../operations/check-images.ts";
import { fetchKubeconfig, listSnapshots, readSnapshot } from "../operations/cluster-queries.ts";
import { diffPlan } from "../operations/diff.ts";
import { earlierRevision } from "../operations/earlier-revisions.ts";
import { probeRoute } from "../operations/explain-image.ts";
import { ownRegistryState } from "../operations/own-registry.ts";
import { operationContext } from "../runs/prepare.ts";
import { NodeStore } from "../store/node-store.ts";
import type { LoadedRevision } from "../store/plan-store.ts";
import type { Api, ApiHandlers } from "./api.ts";
import { reachPlan } from "./reach.ts";

type PlanMethod =
  | "reach"
  | "enrolNode"
  | "findMissingArtifacts"
  | "putArtifact"
  | "getSite"
  | "diff"
  | "probeImage"
  | "checkImages"
  | "getKubeconfig"
  | "listSnapshots"
  | "readSnapshot";

/** The calls that come before a run, or need none. */
export function planHandlers(api: Api): Pick<ApiHandlers, PlanMethod> {
  const { store, blobs } = api;
  const contextOf = async (plan: string, signal: AbortSignal): Promise<OperationContext> =>
    operationContext(api, await store.plans.require(plan), {}, unheard(signal));
  return {
    reach: async ({ plan, nodes }, { signal }) => reachPlan(api, load(plan).plan, nodes, signal),

    async enrolNode({ plan, node, csrPem }) {
      const id = NodeStore.newId();
      const certificatePem = await signNode(api, csrPem, { id, plan, name: node });
      await store.nodes.enrol(plan, node, id);
      return { certificatePem, caPem: api.ca.certificatePem };
    },

    findMissingArtifacts: async ({ digests }) => ({ digests: await blobs.local.missing(digests) }),

    async putArtifact(chunks) {
      blobs.announce([(await receiveChunks(blobs.local, chunks)).digest]);
      return {};
    },

    async getSite(request, { signal }) {
      const { plan, input } = load(request.plan);
      const context = await operationContext(api, await store.plans.get(plan.name), {}, unheard(signal));
      const registry = await ownRegistryState(plan, request.caOnly ? undefined : input, context);
      return { bundle: context.stored?.input.bundle, registry };
    },

    async diff(request, { signal }) {
      setMaxListeners(0, signal);
      const { rollback } = request;
      const earlier =
        rollback && (await earlierRevision(rollback.revision, await store.plans.require(rollback.plan), store.plans));
      const applies = load(earlier?.input ?? request.plan);
      const record = await store.plans.get(applies.plan.name);
      const context = await operationContext(api, record, { applies }, unheard(signal));
      const options = (rollback ?? request).options ?? create(ApplyOptionsSchema);
      const activeRun = async (): Promise<string> => (await store.leases.get(applies.plan.name)).run;
      return { ...(await diffPlan(applies.input, options, context, activeRun)), revision: earlier?.number };
    },

    async probeImage(request, { signal }) {
      const { plan } = load(request.plan);
      const context = await operationContext(api, await store.plans.get(plan.name), {}, unheard(signal));
      return probeRoute({ plan, name: request.node, ref: parseImageRef(request.image) }, context);
    },

    async checkImages(request, { signal }) {
      setMaxListeners(0, signal);
      const applies = load(request.plan);
      const context = await operationContext(api, await store.plans.get(applies.plan.name), {}, unheard(signal));
      return checkImages(applies, request.limit, context);
    },

    async getKubeconfig({ plan }, { signal }) {
      return { kubeconfig: await fetchKubeconfig(await contextOf(plan, signal)) };
    },

    listSnapshots: async ({ plan }, { signal }) => listSnapshots(await contextOf(plan, signal)),
    async *readSnapshot(request, { signal }) {
      yield* readSnapshot(request, await contextOf(request.plan, signal));
    },
  };
}

function load(input: PlanInput = create(PlanInputSchema)): LoadedRevision {
  return { input, plan: planFromInput(input) };
}

/** A call with a single reply has nowhere to put notes. */
function unheard(signal: AbortSignal): { signal: AbortSignal; note: () => void } {
  return { signal, note: () => {} };
}
