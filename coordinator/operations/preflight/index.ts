import { groupProblems } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Target } from "../../compile/target.ts";
import { clusterOf } from "./check.ts";
import { checkFacts } from "./fact-checks.ts";
import { type Access, checkPorts } from "./port-checks.ts";

export { factsRequest } from "./facts-request.ts";

/** Every reason not to start, at once. Each node's clock must have been read, or brought forward to, just now. */
export async function preflight(targets: readonly Target[], context: Access): Promise<Problem[]> {
  const cluster = clusterOf(targets);
  const problems = [...checkFacts(targets, Date.now()), ...(cluster ? await checkPorts(cluster, context) : [])];
  const ignored: readonly string[] = targets[0]?.plan.spec.preflight.ignore ?? [];
  return groupProblems(problems.map((found) => (ignored.includes(found.code) ? { ...found, warning: true } : found)));
}
