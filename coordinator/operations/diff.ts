import { create } from "@bufbuild/protobuf";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type ApplyOptions,
  type NodeChanges,
  NodeChangesSchema,
  type PlanInput,
  type Pull,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { someOf } from "../../shared/words.ts";
import { changedSteps } from "../compile/graph/work.ts";
import { pushTarget } from "../compile/images/naming.ts";
import { ownRegistrySteps } from "../compile/own-registry/index.ts";
import { registryNode } from "../compile/own-registry/scope.ts";
import type { Assessment } from "./assess.ts";
import { pendingPulls } from "./bundle.ts";
import { actionChange, changesByNode } from "./changes.ts";
import { failingChecks } from "./failing-checks.ts";
import type { Fleet } from "./fleet.ts";
import type { OperationContext } from "./operation.ts";
import { summaryOf } from "./summary.ts";
import { judge } from "./verdict.ts";

interface Differences {
  readonly nodes: NodeChanges[];
  readonly problems: Problem[];
  readonly summary: string[];
  readonly pulls: Pull[];
}

/** The verdict that `apply` would give now, and what it would do. `activeRun` gives the run that holds the plan. */
export async function diffPlan(
  input: PlanInput,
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
  const { fleet, assessment, tasks, ...verdict } = await judge(input, options, context, { isHeld, awaitsRegistry });
  const problems = [...verdict.problems, ...((await isHeld()) ? [runInProgress(run)] : [])];
  if (!fleet) return { nodes: [], problems, summary: [], pulls: [] };
  if (assessment && run === "") problems.push(...(await failingChecks(assessment.works, context)));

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
    ...problems.filter(({ code }) => code === "safety-lost").map(({ message }) => `Beware: ${message}.`),
  ].filter((sentence) => typeof sentence === "string");
  const pulls = assessment && options.fromBundles ? pendingPulls(assessment.works) : [];
  return { nodes, problems, summary: nodes.length > 0 ? summary : [], pulls };
}

function startsRegistry({ plan, agentless, excluded }: Fleet, { works }: Assessment): boolean {
  const node = registryNode(plan.spec);
  if (!node || excluded.length > 0) return false;
  const work = works.find(({ target }) => target.node.name === node.name);
  if (!work) return agentless.some((host) => host.node.name === node.name);
  const own = new Set(ownRegistrySteps(work.target).map(({ id }) => id));
  return changedSteps(work).some(({ id }) => own.has(id));
}

function runInProgress(run: string): Problem {
  return problem({
    code: "run-in-progress",
    message: `run ${run} holds the plan, so the nodes may be changing, and ports and etcd's quorum were not checked`,
    remedy: `Follow it with \`kkctl runs watch ${run}\`. No apply starts until it has ended.`,
    warning: true,
  });
}
