import { withCoordinator } from "../../../client/connect.ts";
import { hasFailure, KkError } from "../../../shared/errors.ts";
import { note } from "../../../shared/terminal.ts";
import { formatDifferences } from "../../output/differences.ts";
import { printProblems } from "../../output/problems.ts";
import { painterFor } from "../../output/terminal.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";
import { applyOptionsOf, type DiffFlags } from "./diff.ts";
import { canAsk, confirm } from "./prompts.ts";

export interface RollbackFlags extends DiffFlags, FollowOptions {
  readonly plan?: string;
  readonly to?: string;
  readonly yes?: boolean;
}

export async function rollback(flags: RollbackFlags): Promise<void> {
  const value = { plan: flags.plan, revision: revisionOf(flags), options: applyOptionsOf(flags) };
  await withCoordinator(flags, async (client) => {
    if (!flags.yes && canAsk()) {
      note("Comparing the nodes with the earlier revision…");
      const { nodes, problems, revision, summary } = await client.diff({ rollback: value });
      if (hasFailure(problems)) throw new KkError(problems);
      printProblems(problems);
      process.stderr.write(`\n${formatDifferences(nodes, painterFor(process.stderr), summary)}\n`);
      await confirm(`Go back to revision ${revision}?`);
      value.revision = revision; // the one that was shown, even if someone applies meanwhile
    }
    await startAndFollow(client, { case: "rollback", value }, flags);
  });
}

function revisionOf({ to }: RollbackFlags): number {
  if (to === undefined) return 0;
  if (/^[1-9]\d{0,8}$/.test(to)) return Number(to);
  const remedy = "Give a number from the REVISION column of `kkctl runs list`.";
  throw new KkError({ code: "usage", message: `--to ${to} is not a revision`, remedy });
}
