import { setMaxListeners } from "node:events";
import { create } from "@bufbuild/protobuf";
import { receiveChunks } from "../../shared/blobs/chunks.ts";
import { ApplyOptionsSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { MaintenanceOperationSchema } from "../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { parseImageRef } from "../../shared/registry/reference.ts";
import { signNode } from "../access/services.ts";
import type { OperationContext, PlanState } from "../assess/context.ts";
import { checkImages } from "../operations/check-images.ts";
import { fetchKubeconfig, listSnapshots, readSnapshot } from "../operations/cluster-queries.ts";
import { diffPlan } from "../operations/diff.ts";
import { earlierRevision } from "../operations/earlier-revisions.ts";
import { probeRoute } from "../operations/explain-image.ts";
import { prepareNodeMaintenance } from "../operations/node-maintenance.ts";
import { ownRegistryState, withSite } from "../operations/site.ts";
import { contextForApplying, openPlan } from "../runs/prepare.ts";
import { NodeStore } from "../store/node-store.ts";
import { type LoadedRevision, loadRevision } from "../store/plan-store.ts";
import type { Api, ApiHandlers } from "./api.ts";
import { reachPlan } from "./reach.ts";

type PlanMethod =
  | "reach"
  | "enrolNode"
  | "findMissingArtifacts"
  | "putArtifact"
  | "getSite"
  | "getPlan"
  | "diff"
  | "previewMaintenance"
  | "probeImage"
  | "checkImages"
  | "getKubeconfig"
  | "listSnapshots"
  | "readSnapshot";

/** The calls that come before a run, or need none. */
export function planHandlers(api: Api): Pick<ApiHandlers, PlanMethod> {
  const { store, blobs } = api;
  const open = async (plan: string, signal: AbortSignal): Promise<PlanState> =>
    openPlan(api, await store.plans.get(plan), { signal });
  const openStored = async (plan: string, signal: AbortSignal): Promise<PlanState> =>
    openPlan(api, await store.plans.require(plan), { signal });
  const contextOf = async (plan: string, signal: AbortSignal): Promise<OperationContext> =>
    (await openStored(plan, signal)).context;
  const activeRun = (plan: string) => async (): Promise<string> => (await store.leases.get(plan)).run;
  return {
    reach: async ({ plan, nodes }, { signal }) => ({
      ...(await reachPlan(api, loadRevision(plan).plan, nodes, signal)),
      preparesSite: true,
    }),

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
      const { plan, input } = loadRevision(request.plan);
      const { context } = await open(plan.name, signal);
      const registry = await ownRegistryState(plan, request.caOnly ? undefined : input, context);
      return { bundle: context.stored?.input.bundle, registry };
    },

    async previewMaintenance({ operation = create(MaintenanceOperationSchema) }, { signal }) {
      const { changes, problems, summary } = await prepareNodeMaintenance(
        operation,
        await contextOf(operation.plan, signal),
      );
      const nodes = [...changes].flatMap(([node, own]) => (own.length > 0 ? [{ node, changes: [...own] }] : []));
      return { nodes, problems: [...problems], summary: [...summary] };
    },

    async getPlan({ plan, revision: asked }) {
      const record = await store.plans.require(plan);
      const revision = asked || record.head;
      return { plan: (await store.plans.load(record, revision)).input, revision };
    },

    async diff({ plan, options, rollback, prepareSite }, { signal }) {
      setMaxListeners(0, signal);
      const compare = async (
        state: PlanState,
        loaded: LoadedRevision,
        asked = create(ApplyOptionsSchema),
      ): ReturnType<typeof diffPlan> =>
        diffPlan(loaded, asked, await contextForApplying(state, loaded), activeRun(loaded.plan.name));
      if (rollback) {
        const state = await openStored(rollback.plan, signal);
        const earlier = await earlierRevision(rollback.revision, state);
        return { ...(await compare(state, earlier, rollback.options)), revision: earlier.number };
      }
      const sent = loadRevision(plan);
      const state = await open(sent.plan.name, signal);
      return compare(state, prepareSite ? await withSite(sent, state.context) : sent, options);
    },

    async probeImage(request, { signal }) {
      const { plan } = loadRevision(request.plan);
      const { context } = await open(plan.name, signal);
      return probeRoute({ plan, name: request.node, ref: parseImageRef(request.image) }, context);
    },

    async checkImages({ plan, limit, prepareSite }, { signal }) {
      setMaxListeners(0, signal);
      const sent = loadRevision(plan);
      const { context } = await open(sent.plan.name, signal);
      return checkImages(prepareSite ? await withSite(sent, context) : sent, limit, context);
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
