import { messageOf, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { RunProgress } from "./run-progress.ts";
import type { Services } from "./services.ts";

const TIMEOUT_MS = 15_000;

/** Deletes the secrets that only this run needed, in JetStream and on the nodes. It warns of nodes that keep theirs. */
export async function deleteRunSecrets(
  { store, pool }: Pick<Services, "store" | "pool">,
  { run, work, storedOutputs, holdingSecrets }: RunProgress,
  epoch: bigint,
  signal: AbortSignal,
): Promise<Problem[]> {
  await Promise.all([...storedOutputs].map((task) => store.runs.removeOutputs(run.id, task)));
  const header = { id: `${run.id}/end`, run: run.id, epoch };
  const tell = async (node: string): Promise<Problem[]> => {
    const endpoint = work?.agents[node];
    try {
      if (endpoint) await pool.client(endpoint).endRun({ header }, { signal, timeoutMs: TIMEOUT_MS });
      return [];
    } catch (caught) {
      signal.throwIfAborted();
      const message = `the node's journal still holds secrets that have left the plan: ${messageOf(caught)}`;
      const remedy = "Its agent deletes them when a later run gives it a task.";
      return [problem({ code: "unreachable", message, remedy, nodes: [node], warning: true })];
    }
  };
  return (await Promise.all([...holdingSecrets].map(tell))).flat();
}
