import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { hookSteps } from "../compile/graph/guarded.ts";
import type { Target } from "../compile/target.ts";
import { inspect } from "./inspect.ts";
import type { OperationContext } from "./operation.ts";

const ENTRIES: readonly unknown[] = ["kubeadmInit", "kubeadmJoin", "etcdJoin"];

/** What an init or a join would refuse, asked before any node is prepared for it. */
export async function entryRefusals(
  tasks: readonly PlannedTask[],
  targets: readonly Target[],
  context: OperationContext,
): Promise<Problem[]> {
  const byName = new Map(targets.map((target) => [target.node.name, target]));
  const answers = tasks.map(async (task) => {
    const [target, steps] = [byName.get(task.node), task.steps.filter(({ kind }) => ENTRIES.includes(kind.case))];
    // A hook may clear the host, or mount another disk.
    if (!target || steps.length === 0 || hookSteps(target, "before").length > 0) return [];
    return (await inspect(target, { steps, secrets: [], summariesOnly: true }, context)).problems;
  });
  return (await Promise.all(answers)).flat();
}
