import { CONFIG_STEP, RELEASE_STEP } from "../../shared/containerd/names.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { cleaningSteps } from "../compile/graph/departure.ts";
import type { Surveyed } from "../compile/target.ts";
import { secretsOf } from "../plan/index.ts";
import { inspect } from "./inspect.ts";
import type { OperationContext } from "./operation.ts";

/** Where giving containerd back would cost a node its other containers. No other trouble stops a cleaning. */
export async function cleaningRefusals(nodes: readonly Surveyed[], context: OperationContext): Promise<Problem[]> {
  const inspections = await Promise.all(
    nodes
      .filter(({ facts }) => facts.owned.some((id) => id === RELEASE_STEP || id === CONFIG_STEP))
      .map((surveyed) =>
        inspect(surveyed, { steps: cleaningSteps(surveyed, false), secrets: secretsOf(surveyed.plan) }, context),
      ),
  );
  return inspections.flatMap(({ problems }) => problems.filter(({ code }) => code === "change-refused"));
}
