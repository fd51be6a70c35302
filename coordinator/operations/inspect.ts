import { problemsOn } from "../../shared/errors.ts";
import type { Change, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { createRedactor, redactProblem } from "../../shared/redact.ts";
import { secretsIn } from "../../shared/step-secrets.ts";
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
    const secrets = secretsIn(request.steps, request.secrets);
    const answer = await agent.inspect(
      { ...request, secrets },
      { signal: context.signal, timeoutMs: INSPECT_TIMEOUT_MS },
    );
    // The agent blanks only its own node's secrets.
    const redact = createRedactor(request.secrets);
    return {
      ledgerCurrent: answer.ledgerCurrent,
      changes: answer.changes.map((change) => ({ ...change, diff: redact(change.diff) })),
      problems: answer.problems.map((found) => ({ ...redactProblem(found, redact), nodes: [node.name] })),
    };
  } catch (caught) {
    return { changes: [], problems: problemsOn(node.name, caught), ledgerCurrent: false };
  }
}
