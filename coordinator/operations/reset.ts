import { create } from "@bufbuild/protobuf";
import { GraphBuilder } from "../../compile/graph/builder.ts";
import { addCleaning } from "../../compile/graph/departure.ts";
import { secretsOf } from "../../plan/secrets.ts";
import type { ResetOperation } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { type OperationContext, storedNodes, storedPlan } from "../assess/context.ts";
import { cleaningRefusals } from "../assess/step-refusals.ts";
import { asWarnings, factsByName, survey } from "../assess/survey.ts";
import { notStarted, type Prepared } from "./prepared.ts";

export async function prepareReset(operation: ResetOperation, context: OperationContext): Promise<Prepared> {
  const stored = storedPlan(context);
  const surveys = await Promise.all(storedNodes(stored).map(([plan, nodes]) => survey(plan, nodes, context)));
  const found = surveys.flatMap((answers) => answers.found);
  const unreachable = surveys.flatMap((answers) => answers.unreachable);
  if (unreachable.length > 0 && !operation.skipUnreachable) {
    const wayOn = "To forget it without cleaning it, add --skip-unreachable.";
    const problems = unreachable.flatMap((absent) => absent.problems);
    return notStarted(problems.map((found) => ({ ...found, remedy: `${found.remedy} ${wayOn}` })));
  }
  const refused = await cleaningRefusals(found, context);
  if (refused.length > 0) return notStarted(refused);
  const graph = new GraphBuilder();
  addCleaning(graph, found, operation.purge);
  return {
    ...notStarted(
      asWarnings(unreachable, "It is forgotten without being cleaned. Wipe the host before it comes back."),
    ),
    graph: create(TaskGraphSchema, { tasks: graph.tasks, secrets: secretsOf(stored.plan) }),
    facts: factsByName(found),
    podSubnets: stored.podSubnets,
    removed: [...found, ...unreachable].map(({ node }) => node.name),
  };
}
