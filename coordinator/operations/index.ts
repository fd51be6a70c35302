import { create } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import { planFromInput } from "../../compile/load.ts";
import { KkError } from "../../shared/errors.ts";
import {
  type ApplyOperation,
  type ApplyOptions,
  ApplyOptionsSchema,
  type EtcdBackupOperation,
  type PlanInput,
  PlanInputSchema,
  type RenewCertificatesOperation,
  type RollbackOperation,
  type StartRunRequest,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { CredentialsOrder, PlanRecord, RepairOrder, RunOrder } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { OperationContext } from "../assess/context.ts";
import type { LoadedRevision, PlanStore, StoredPlan } from "../store/plan-store.ts";
import { prepareApply } from "./apply.ts";
import { earlierRevision, withLoginsOf } from "./earlier-revisions.ts";
import { prepareBackup, prepareRenewal, prepareRestore } from "./maintenance.ts";
import { prepareRegistry } from "./own-registry.ts";
import type { Prepared } from "./prepared.ts";
import { prepareReset } from "./reset.ts";

/** What an order comes to, given the plan as it is stored when the run begins. */
export interface Intent {
  /** Becomes the plan's current revision if the checks pass. */
  readonly applies?: LoadedRevision;
  /** For a repair: the revision that the operation must take for the current one. */
  readonly repairs?: StoredPlan;
  /** A plan whose nodes get tasks though it is not stored. */
  readonly concerns?: Plan;
  /** For a rollback: the revision that it applies again. */
  readonly backTo?: number;
  prepare(context: OperationContext): Promise<Prepared>;
}

interface Operation<Request> {
  planName(request: Request, plans: PlanStore): Promise<string>;
  intent(request: Request, record: PlanRecord, plans: PlanStore): Promise<Intent>;
}

type Requested = Exclude<StartRunRequest["operation"], { case: undefined }>;

const operations: { readonly [Kind in Requested as Kind["case"]]: Operation<Kind["value"]> } = {
  apply: {
    planName: async (request) => planFromInput(inputOf(request)).name,
    intent: async (request) => applying(inputOf(request), request.options),
  },
  rollback: { planName: storedPlanName, intent: rollingBack },
  reset: onStoredPlan(prepareReset),
  renewCertificates: onStoredPlan<RenewCertificatesOperation>(prepareRenewal),
  etcdBackup: onStoredPlan<EtcdBackupOperation>(prepareBackup),
  etcdRestore: onStoredPlan(prepareRestore),
  registry: {
    planName: async (request) => planFromInput(inputOf(request)).name,
    intent: async (request) => ({
      concerns: planFromInput(inputOf(request)),
      prepare: (context) => prepareRegistry(inputOf(request), context),
    }),
  },
};

export function planNameOf(request: StartRunRequest, plans: PlanStore): Promise<string> {
  return operationOf(request).planName(request.operation.value, plans);
}

export function intentOf({ kind }: RunOrder, record: PlanRecord, plans: PlanStore): Promise<Intent> {
  if (kind.case === "repair") return repairing(kind.value, record, plans);
  if (kind.case === "credentials") return renewingLogins(kind.value, record, plans);
  return operationOf(kind.value).intent(kind.value?.operation.value, record, plans);
}

function operationOf(request: StartRunRequest | undefined): Operation<unknown> {
  if (request?.operation.case) return operations[request.operation.case];
  const remedy = "Use a kkctl that is no newer than the coordinator.";
  throw new KkError({ code: "usage", message: "the coordinator does not know this operation", remedy });
}

/** An operation that leaves the plan's revision as it is. */
function onStoredPlan<Request extends { readonly plan: string }>(
  prepare: (request: Request, context: OperationContext) => Promise<Prepared>,
): Operation<Request> {
  return { planName: storedPlanName, intent: async (request) => ({ prepare: (context) => prepare(request, context) }) };
}

async function storedPlanName({ plan }: { readonly plan: string }, plans: PlanStore): Promise<string> {
  return (await plans.require(plan)).name;
}

function inputOf({ plan }: ApplyOperation): PlanInput {
  return plan ?? create(PlanInputSchema);
}

function applying(input: PlanInput, options: ApplyOptions = create(ApplyOptionsSchema)): Intent {
  return {
    applies: { input, plan: planFromInput(input) },
    prepare: (context) => prepareApply(input, options, context),
  };
}

async function rollingBack(request: RollbackOperation, record: PlanRecord, plans: PlanStore): Promise<Intent> {
  const { number, input } = await earlierRevision(request.revision, record, plans);
  const { applies, prepare } = applying(input, request.options);
  return {
    applies,
    backTo: number,
    prepare: (context) => {
      context.note(`going back to revision ${number}`);
      return prepare(context);
    },
  };
}

async function renewingLogins(order: CredentialsOrder, record: PlanRecord, plans: PlanStore): Promise<Intent> {
  const [settled, undone] = await Promise.all([
    plans.load(record, record.settled),
    plans.load(record, order.fromRevision),
  ]);
  const limit = order.nodes.length < record.nodes.length ? order.nodes : [];
  return applying(
    withLoginsOf(settled.input, [undone.input]),
    create(ApplyOptionsSchema, { limit, skipUnreachable: true }),
  );
}

/** It sees nothing of a newer revision, so it cannot take a node past the canary of a rollout that was halted. */
async function repairing({ revision, nodes }: RepairOrder, record: PlanRecord, plans: PlanStore): Promise<Intent> {
  const asked = new Set(nodes);
  const limit = record.nodes
    .filter(({ name, target }) => asked.has(name) && target === revision)
    .map(({ name }) => name);
  const repairs = await plans.stored({ ...record, head: revision, settled: revision });
  if (!repairs || limit.length === 0) {
    const message = `revision ${revision} is no longer the target of the nodes to repair`;
    throw new KkError({ code: "cancelled", message, remedy: "Nothing needs doing." });
  }
  const options = create(ApplyOptionsSchema, { limit, skipUnreachable: true });
  // The cluster's settings and add-ons may be those of another revision, which a repair must neither undo nor finish.
  const nodesOnly = revision !== record.head || revision !== record.settled;
  return { repairs, prepare: (context) => prepareApply(repairs.input, options, { ...context, nodesOnly }) };
}
