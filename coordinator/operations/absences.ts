import { describeDebt } from "../../shared/debts.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Fleet } from "./fleet.ts";
import type { OperationContext } from "./operation.ts";
import { asWarnings, type Unreachable } from "./survey.ts";

/** What it means for the run that some nodes do not answer. */
export function absenceProblems(
  { down, dead, agentless }: Fleet,
  options: ApplyOptions,
  context: OperationContext,
): Problem[] {
  const debts = down.flatMap((absent) => silentDebt(absent, options, context));
  const maySkip = debts.every(({ warning }) => warning);
  const stops = down
    .flatMap(({ problems }) => problems)
    .map((found) =>
      maySkip ? { ...found, remedy: `${found.remedy} To go on without it, add --skip-unreachable.` } : found,
    );
  const doubtful = agentless.filter(({ portClosed }) => !portClosed);
  return [
    ...(options.skipUnreachable && maySkip
      ? asWarnings(down, "It is left behind. Apply again when it is back.")
      : stops),
    ...debts,
    ...asWarnings(dead, "It is removed without being cleaned. Wipe the host before it comes back."),
    ...asWarnings(doubtful, "It is taken to have no agent yet. Check its address, and that this port is open to it."),
  ];
}

/** A node that fell silent in the middle of a revision may have been cut off by it. */
function silentDebt({ node }: Unreachable, { limit }: ApplyOptions, { stored, revision }: OperationContext): Problem[] {
  const placements = stored?.record?.nodes ?? [];
  const debt = placements.find(({ name }) => name === node.name)?.debt;
  if (!debt) return [];
  const isUntried = debt.revision === revision && placements.every(({ reached }) => reached !== revision);
  const advice =
    isUntried && limit.length === 0
      ? {
          message: `it does not answer, and has not finished revision ${revision}, which no other node has passed`,
          remedy:
            "Find out whether this plan is the cause. To try the plan on another node all the same, name that with --limit.",
        }
      : {
          message: `it has not finished ${describeDebt(debt)}`,
          remedy: "Make sure that this plan does not repeat whatever stopped it.",
          warning: true,
        };
  return [problem({ code: "unreachable", nodes: [node.name], ...advice })];
}
