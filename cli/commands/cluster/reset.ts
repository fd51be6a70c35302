import { besideApplied } from "../../../client/applied.ts";
import { withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";

export interface ResetFlags extends FollowOptions {
  readonly confirm?: string;
  readonly purge?: boolean;
  readonly skipUnreachable?: boolean;
}

export async function reset(path: string | undefined, flags: ResetFlags): Promise<void> {
  const { confirm: plan, purge, skipUnreachable } = flags;
  if (!plan) {
    const message = "reset destroys the cluster, so it needs the plan's name";
    throw new KkError({ code: "change-refused", message, remedy: "Add --confirm PLAN-NAME. --yes is not enough." });
  }
  if (path !== undefined) {
    const { name } = (await readPlan(path, { ...besideApplied(flags), needs: [] })).plan;
    const message = `${path} is the plan ${name}, but --confirm names ${plan}`;
    if (name !== plan) throw new KkError({ code: "change-refused", message, remedy: "Check which one you mean." });
  }
  const operation = { case: "reset", value: { plan, purge, skipUnreachable } } as const;
  await withCoordinator(flags, (client) => startAndFollow(client, operation, flags));
}
