import { create } from "@bufbuild/protobuf";
import { groupBy } from "./collections.ts";
import { type ExecOutcome, ExecOutcomeSchema, type ExecResult, ExecState } from "./gen/kkctl/v1/remote_pb.ts";
import { constantLabel, counted, someOf } from "./words.ts";

/** The bounds of one `kkctl exec`. */
export const EXEC_LIMITS = { timeoutSeconds: 86_400, parallel: 1000, argvBytes: 64 * 1024 } as const;

/** Groups nodes by how the program ended there. */
export function outcomesOf(results: readonly ExecResult[]): ExecOutcome[] {
  return groupBy(results, endingOf).map((group) => {
    const [{ state, exitCode }] = group;
    return create(ExecOutcomeSchema, { state, exitCode, nodes: group.map(({ node }) => node) });
  });
}

export function execStateLabel(state: ExecState): string {
  return state === ExecState.UNSPECIFIED ? "unknown" : constantLabel(ExecState[state]);
}

/** How a program ended, such as `exit 0` or `timed-out`. */
export function endingOf({ state, exitCode }: Pick<ExecOutcome, "state" | "exitCode">): string {
  return state === ExecState.EXITED ? `exit ${exitCode}` : execStateLabel(state);
}

/** Such as `exit 0 on 40 nodes; timed-out on w3, w9`. */
export function describeOutcomes(outcomes: readonly ExecOutcome[]): string {
  const where = ({ nodes }: ExecOutcome): string => (nodes.length > 3 ? counted(nodes.length, "node") : someOf(nodes));
  return outcomes.map((outcome) => `${endingOf(outcome)} on ${where(outcome)}`).join("; ");
}
