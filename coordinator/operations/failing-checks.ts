import { CHECKS_STEP } from "../../shared/debts.ts";
import { groupProblems, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { checksOf } from "../compile/graph/guarded.ts";
import { isAsPlanned, type NodeWork } from "../compile/graph/work.ts";
import type { OperationContext } from "./operation.ts";

const TIMEOUT_MS = 60_000;

/** For `diff`: the plan's checks that fail on nodes which `apply` would check and not change. */
export async function failingChecks(works: readonly NodeWork[], context: OperationContext): Promise<Problem[]> {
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
        const { health } = await agent.getNodeState({ checks }, { signal: context.signal, timeoutMs: TIMEOUT_MS });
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
