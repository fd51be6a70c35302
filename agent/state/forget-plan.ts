import type { NodeStore } from "../engine/task-scope.ts";

/** After `task` has given up all that the node's plan had, removes the copies of that plan's files and secrets. */
export async function forgetPlan({ journal, blobs }: NodeStore, task: string): Promise<void> {
  const { ledger } = journal;
  if (ledger.membership !== undefined || ledger.unconfirmed || ledger.entries().length > 0) return;
  await journal.keepOnlyResultOf(task);
  await blobs.prune();
}
