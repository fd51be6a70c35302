import { withCoordinator } from "../../../client/connect.ts";
import { hasFailure, KkError } from "../../../shared/errors.ts";
import type { Review } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";
import { applyOptionsOf, type DiffFlags } from "./diff.ts";
import { canAsk } from "./prompts.ts";
import { confirmDifferences, heldTo } from "./review.ts";

export interface RollbackFlags extends DiffFlags, FollowOptions {
  readonly plan?: string;
  readonly to?: string;
  readonly yes?: boolean;
}

export async function rollback(flags: RollbackFlags): Promise<void> {
  const value = { plan: flags.plan, revision: revisionOf(flags), options: applyOptionsOf(flags) };
  await withCoordinator(flags, async (client) => {
    let review: Review | undefined;
    if (!flags.yes && canAsk()) {
      note("Comparing the nodes with the earlier revision…");
      const found = await client.diff({ rollback: value, review: true });
      if (hasFailure(found.problems)) throw new KkError(found.problems);
      await confirmDifferences(found, `Go back to revision ${found.revision}?`);
      value.revision = found.revision; // the one that was shown, even if someone applies meanwhile
      review = found.review;
    }
    await startAndFollow(client, heldTo(review, { case: "rollback", value }), flags);
  });
}

function revisionOf({ to }: RollbackFlags): number {
  if (to === undefined) return 0;
  if (/^[1-9]\d{0,8}$/.test(to)) return Number(to);
  const remedy = "Give a number from the REVISION column of `kkctl runs list`.";
  throw new KkError({ code: "usage", message: `--to ${to} is not a revision`, remedy });
}
