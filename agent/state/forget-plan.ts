import type { NodeStore } from "../engine/task-scope.ts";
import { pruneAttributes } from "./saved-files.ts";

/** After `task` has given up all that the node's plan had, removes the copies of that plan's files and secrets. */
export async function forgetPlan({ host, journal, blobs }: NodeStore, task: string): Promise<void> {
  const { ledger } = journal;
  if (ledger.membership !== undefined || ledger.unconfirmed || ledger.entries().length > 0) return;
  await journal.keepOnlyResults(task);
  await pruneAttributes(host, ledger, 0);
  await blobs.prune();
}
