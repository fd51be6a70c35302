import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { checksOf } from "../../compile/graph/guarded.ts";
import { changedSteps, isAsPlanned, type NodeWork } from "../../compile/graph/work.ts";
import { registryRunSteps } from "../../compile/registry/own-registry.ts";
import { pushTarget } from "../../plan/model/image-names.ts";
import { registryNode, registryNodes } from "../../plan/model/nodes.ts";
import { CHECKS_STEP } from "../../shared/debts.ts";
import { groupProblems, problem, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type ApplyOptions,
  ApplyOptionsSchema,
  type DiffRequest,
  type DiffResponseSchema,
  type NodeChanges,
  NodeChangesSchema,
  type Pull,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { someOf } from "../../shared/words.ts";
import type { Assessment } from "../assess/assess.ts";
import { pendingPulls } from "../assess/bundles.ts";
import type { OperationContext, PlanState } from "../assess/context.ts";
import type { Fleet } from "../assess/fleet.ts";
import { judge } from "../assess/verdict.ts";
import { openApproval } from "../review/approval.ts";
import { createReview, type Findings, type Subject } from "../review/review.ts";
import type { LoadedRevision } from "../store/plan-store.ts";
import { actionChange, changesByNode, summaryOf } from "./summary.ts";

/** A client's request for a diff, with its plan as it was sent and with what the site adds. */
export interface DiffQuestion extends Pick<Subject, "sent" | "loaded"> {
  readonly request: DiffRequest;
  readonly author: string;
  /** Gives the run that holds the plan. */
  activeRun(): Promise<string>;
}

interface Differences extends Findings {
  readonly nodes: NodeChanges[];
  readonly problems: Problem[];
  readonly summary: string[];
  readonly pulls: Pull[];
  readonly agentless?: string[];
  readonly adopts?: boolean;
  readonly startsRegistry?: boolean;
}

const CHECKS_TIMEOUT_MS = 60_000;

/** An admin's diff. If asked, it is also given as a review, and compared with one that was approved. */
export async function answerDiff(
  { request, sent, loaded, author, activeRun }: DiffQuestion,
  state: PlanState,
): Promise<MessageInitShape<typeof DiffResponseSchema>> {
  const { options = create(ApplyOptionsSchema), approved } = request;
  const subject = { sent, loaded, options };
  const reviewing = request.review || approved !== undefined;
  const approval = approved && (await openApproval(approved, subject, state));
  const found = approval?.refusals.length
    ? { nodes: [], problems: [...approval.refusals], summary: [], pulls: [] }
    : await diffPlan(loaded, options, { ...state.context, reviewing }, activeRun);
  const review = request.review ? await createReview(subject, { ...found, author }, state) : undefined;
  const problems = [...(approval?.departures(found) ?? []), ...found.problems];
  return { ...found, problems, review, unchecked: review?.unchecked };
}

/** The verdict that `apply` would give now, and what it would do. `activeRun` gives the run that holds the plan. */
export async function diffPlan(
  loaded: LoadedRevision,
  options: ApplyOptions,
  context: OperationContext,
  activeRun: () => Promise<string>,
): Promise<Differences> {
  let run = "";
  const isHeld = async (): Promise<boolean> => {
    run ||= await activeRun();
    return run !== "";
  };
  const awaitsRegistry = (fleet: Fleet, assessment: Assessment): boolean =>
    startsRegistry(fleet, assessment) ||
    (options.fromBundles && !!pushTarget(fleet.plan.spec.images) && pendingPulls(assessment.works).length > 0);
  const { fleet, assessment, tasks, ...verdict } = await judge(loaded, options, context, { isHeld, awaitsRegistry });
  const problems = [...verdict.problems, ...((await isHeld()) ? [runInProgress(run)] : [])];
  if (!fleet) return { nodes: [], problems, summary: [], pulls: [] };
  if (assessment && run === "" && !context.recorded) problems.push(...(await failingChecks(assessment.works, context)));
  problems.push(...failedNetworkChecks(fleet));

  const fresh = fleet.agentless.map(({ node }) => node.name);
  const changes = [actionChange("agent", "install the agent, and then all that the plan has for the node")];
  const nodes = [
    ...(assessment ? changesByNode(fleet, assessment) : []),
    ...fresh.map((node) => create(NodeChangesSchema, { node, changes })),
  ];
  const summary = [
    fresh.length > 0 && `Install the agent on ${someOf(fresh)}. A host is checked only once it has one.`,
    assessment &&
      awaitsRegistry(fleet, assessment) &&
      "Prepare the plan's registry. The registry proof can run only after that.",
    ...(assessment ? summaryOf(fleet, assessment, tasks) : []),
    // A planner is not told what a message says.
    ...(context.recorded ? [] : problems)
      .filter(({ code }) => code === "safety-lost")
      .map(({ message }) => `Beware: ${message}.`),
  ].filter((sentence) => typeof sentence === "string");
  const pulls = assessment && options.fromBundles ? pendingPulls(assessment.works) : [];
  return {
    nodes,
    problems,
    summary: nodes.length > 0 ? summary : [],
    pulls,
    agentless: fresh,
    adopts: fleet.adopts,
    startsRegistry: assessment ? startsRegistry(fleet, assessment) : registryNode(fleet.plan.spec) !== undefined,
    fleet,
    assessment,
  };
}

function startsRegistry({ plan, agentless, excluded }: Fleet, { works }: Assessment): boolean {
  if (excluded.length > 0) return false;
  return registryNodes(plan.spec).some((node) => {
    const work = works.find(({ target }) => target.node.name === node.name);
    if (!work) return agentless.some((host) => host.node.name === node.name);
    const own = new Set(registryRunSteps(work.target).map(({ id }) => id));
    return changedSteps(work).some(({ id }) => own.has(id));
  });
}

/** `diff` starts no pods, so it can only say what the last check found. */
function failedNetworkChecks({ found }: Fleet): Problem[] {
  return found.flatMap(({ node, facts }) => {
    const failure = facts.kubernetes?.networkFailure;
    return failure ? [{ ...failure, nodes: [node.name], warning: true }] : [];
  });
}

function runInProgress(run: string): Problem {
  return problem({
    code: "run-in-progress",
    message: `run ${run} holds the plan, so the nodes may be changing, and ports and etcd's quorum were not checked`,
    remedy: `Follow it with \`kkctl runs watch ${run}\`. No apply starts until it has ended.`,
    warning: true,
  });
}

/** Runs the plan's checks on the nodes that `apply` would not change, and gives those that fail. */
async function failingChecks(works: readonly NodeWork[], context: OperationContext): Promise<Problem[]> {
  const unchanged = works.filter(isAsPlanned);
  // A change to another node may be what mends them.
  const warning = unchanged.length < works.length;
  const failures = await Promise.all(
    unchanged.map(async ({ target }) => {
      const { plan, node } = target;
      const checks = checksOf(
        target,
        plan.spec.checks.filter(({ inStatus }) => inStatus),
      );
      if (checks.length === 0) return [];
      try {
        const agent = await context.agent(plan, node);
        const { health } = await agent.getNodeState(
          { checks },
          { signal: context.signal, timeoutMs: CHECKS_TIMEOUT_MS },
        );
        return health
          .filter(({ step }) => step === CHECKS_STEP)
          .map((found) => ({ ...found, nodes: [node.name], warning }));
      } catch (caught) {
        return problemsOn(node.name, caught);
      }
    }),
  );
  return groupProblems(failures.flat());
}
