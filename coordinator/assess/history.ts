import { create } from "@bufbuild/protobuf";
import type { Target } from "../../compile/core/target.ts";
import { hookSteps } from "../../compile/graph/guarded.ts";
import { describeDebt, OWED_HOOK, owedBy } from "../../shared/debts.ts";
import { problem } from "../../shared/errors.ts";
import { ChangeSchema, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { foreignRevision, isForeign } from "../store/plan-store.ts";
import type { OperationContext } from "./context.ts";
import type { Inspection } from "./survey.ts";

/** Stands for a node's unfinished work among its changes. */
export const DEBT_STEP = "debt";

/** Adds what a node's files cannot show: unfinished work, and a revision that another coordinator made. */
export function withHistory(found: Inspection, target: Target, { stored }: OperationContext): Inspection {
  const { node, facts } = target;
  const { debt, membership } = facts;
  const owed = debt ? [create(ChangeSchema, { step: DEBT_STEP, summary: `finish ${describeDebt(debt)}` })] : [];
  const foreign =
    membership && stored?.record && isForeign(stored.record, membership)
      ? [foreignRevision(node.name, membership)]
      : [];
  return {
    ...found,
    changes: [...owed, ...found.changes],
    problems: [...found.problems, ...foreign, ...droppedHooks(target)],
    ledgerCurrent: found.ledgerCurrent && foreign.length === 0,
  };
}

function droppedHooks(target: Target): Problem[] {
  const { debt } = target.facts;
  if (!debt?.betweenHooks) return [];
  const planned = owedBy([...hookSteps(target, "before"), ...hookSteps(target, "after")]);
  const dropped = debt.owed.filter((owed) => owed.startsWith(OWED_HOOK) && !planned.includes(owed));
  if (dropped.length === 0) return [];
  return [
    problem({
      code: "cannot-revert",
      message: `the node was left between its hooks, and owes ${dropped.join(" and ")}, which this plan does not have`,
      remedy: "Do that work on the node by hand. It may still be out of its pool.",
      nodes: [target.node.name],
      warning: true,
    }),
  ];
}
