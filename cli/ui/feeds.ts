import { setTimeout as sleep } from "node:timers/promises";
import type { CoordinatorClient } from "../connect/index.ts";
import type { FleetMessage, RunMessage } from "./model.ts";
import { nodeKey, nodeView, runMessage, runView } from "./views.ts";

/** All that the dashboard may ask of the coordinator. None of it changes anything. */
export type Reader = Pick<CoordinatorClient, "watchStatus" | "listRuns" | "watchRun">;

export interface Listener<Message> {
  send(message: Message): Promise<void>;
  readonly signal: AbortSignal;
}

const RUNS_EVERY_MS = 2_000;
const MOST_RUNS = 100;

export async function feedFleet(reader: Reader, { send, signal }: Listener<FleetMessage>): Promise<void> {
  const nodes = async (): Promise<void> => {
    for await (const update of reader.watchStatus({}, { signal })) {
      await send({ nodes: update.nodes.map(nodeView), gone: update.gone.map(nodeKey) });
    }
  };
  const runs = async (): Promise<void> => {
    for (let told = ""; ; await sleep(RUNS_EVERY_MS, undefined, { signal })) {
      const newest = (await reader.listRuns({}, { signal })).runs.slice(0, MOST_RUNS).map(runView);
      const gist = JSON.stringify(newest);
      if (gist !== told) await send({ runs: newest });
      told = gist;
    }
  };
  await Promise.race([nodes(), runs()]);
}

export async function feedRun(reader: Reader, id: string, { send, signal }: Listener<RunMessage>): Promise<void> {
  for await (const { events } of reader.watchRun({ id }, { signal })) {
    for (const event of events) await send(runMessage(event));
  }
}
