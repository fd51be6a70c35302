import pLimit from "p-limit";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { resourceFor } from "./steps.ts";

const STEPS_SIDE_BY_SIDE = 4;

/** A step with its place in the task. */
export interface Placed {
  readonly index: number;
  readonly step: Step;
}

/** Steps that run together: a row of one kind that allows it, such as images, or else a single step. */
export type Batch = [Placed, ...Placed[]];

export function batchesOf(steps: readonly Step[]): Batch[] {
  const batches: Batch[] = [];
  for (const [index, step] of steps.entries()) {
    const joins = resourceFor(step)?.sideBySide && steps[index - 1]?.kind.case === step.kind.case;
    if (joins) batches.at(-1)?.push({ index, step });
    else batches.push([{ index, step }]);
  }
  return batches;
}

/** Runs a batch, and gives the first of its failures. After one, the steps under way finish and no other starts. */
export async function runBatch(
  batch: Batch,
  stop: AbortSignal,
  run: (placed: Placed) => Promise<void>,
): Promise<(Placed & { readonly caught: unknown }) | undefined> {
  let hasFailed = false;
  const failures = await pLimit(STEPS_SIDE_BY_SIDE).map(batch, async (placed) => {
    try {
      stop.throwIfAborted();
      if (!hasFailed) await run(placed);
      return undefined;
    } catch (caught) {
      hasFailed = true;
      return { ...placed, caught };
    }
  });
  return failures.find((failure) => failure !== undefined);
}
