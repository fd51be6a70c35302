import { problemsOn } from "../../shared/errors.ts";
import type { Change, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { Surveyed } from "../compile/target.ts";
import type { OperationContext } from "./operation.ts";

// An agent inspects between tasks, and the first look at a large binary hashes it.
const INSPECT_TIMEOUT_MS = 120_000;

export interface Inspection {
  readonly changes: Change[];
  readonly problems: Problem[];
  readonly ledgerCurrent: boolean;
}

/** What these steps would change on a node. A failure is among the problems, not thrown. */
export async function inspect(
  { plan, node }: Surveyed,
  request: { steps: Step[]; secrets: string[]; summariesOnly?: boolean },
  context: OperationContext,
): Promise<Inspection> {
  try {
    const agent = await context.agent(plan, node);
    const answer = await agent.inspect(request, { signal: context.signal, timeoutMs: INSPECT_TIMEOUT_MS });
    return { ...answer, problems: answer.problems.map((found) => ({ ...found, nodes: [node.name] })) };
  } catch (caught) {
    return { changes: [], problems: problemsOn(node.name, caught), ledgerCurrent: false };
  }
}
