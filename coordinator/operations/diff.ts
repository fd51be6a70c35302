import { create } from "@bufbuild/protobuf";
import { hasFailure } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type ApplyOptions,
  type NodeChanges,
  NodeChangesSchema,
  type PlanInput,
  type Pull,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { planFromInput } from "../plan/index.ts";
import { assess } from "./assess.ts";
import { pendingPulls } from "./bundle.ts";
import { actionChange, changesByNode } from "./changes.ts";
import { surveyFleet } from "./fleet.ts";
import type { OperationContext } from "./operation.ts";
import { refusals } from "./refusals.ts";
import { asWarnings } from "./survey.ts";

export async function diffPlan(
  input: PlanInput,
  options: ApplyOptions,
  context: OperationContext,
): Promise<{ nodes: NodeChanges[]; problems: Problem[]; pulls?: Pull[] }> {
  const plan = planFromInput(input);
  const refused = refusals(plan, context.stored, options);
  if (hasFailure(refused)) return { nodes: [], problems: refused };

  const fleet = await surveyFleet(plan, options, context);
  const known = new Set(context.stored?.plan.spec.nodes.map(({ name }) => name));
  const lacking = fleet.down.filter(
    ({ node, problems }) => !known.has(node.name) && problems.every(({ code }) => code === "unreachable"),
  );
  const lost = fleet.down.filter((down) => !lacking.includes(down));
  const doubtful = lacking.filter(({ portClosed }) => !portClosed);
  const problems = [
    ...fleet.problems,
    ...(options.skipUnreachable ? asWarnings(lost, "It is left out.") : lost.flatMap((down) => down.problems)),
    ...asWarnings(doubtful, "It is taken to have no agent yet. Check its address, and that this port is open to it."),
  ];
  if (hasFailure(fleet.problems)) return { nodes: [], problems };

  const changes = [actionChange("agent", "install the agent, and then all that the plan has for the node")];
  const fresh = lacking.map(({ node }) => create(NodeChangesSchema, { node: node.name, changes }));
  if (fleet.inScope.length === 0) return { nodes: fresh, problems };
  const assessment = await assess({ plan: fleet.plan, input, options }, fleet, context);
  return {
    nodes: [...changesByNode(fleet, assessment), ...fresh],
    problems: [...problems, ...assessment.problems],
    pulls: options.fromBundles ? pendingPulls(assessment.works) : [],
  };
}
