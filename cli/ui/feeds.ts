import { setTimeout as sleep } from "node:timers/promises";
import type { CoordinatorClient } from "../../client/connect.ts";
import type { Run } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { poll } from "../../shared/poll.ts";
import { type FleetMessage, HEARTBEAT_MS, type RunMessage } from "./model.ts";
import { nodeKey, nodeView, planView, runMessage, runView, taskView } from "./views.ts";

/** All that the dashboard may ask of the coordinator. None of it changes a plan or a node. */
export type Reader = Pick<CoordinatorClient, "watchStatus" | "listRuns" | "watchRun" | "getRun">;

export interface Listener<Message> {
  send(message: Message): Promise<void>;
  readonly signal: AbortSignal;
}

const MOST_RUNS = 100;

/** Streams nodes and runs to a page. The poll for runs is the heartbeat, so a hung coordinator silences the stream. */
export async function feedFleet(reader: Reader, { send, signal }: Listener<FleetMessage>): Promise<void> {
  const nodes = async (): Promise<void> => {
    for await (const { nodes, gone, plans } of reader.watchStatus({}, { signal })) {
      await send({ nodes: nodes.map(nodeView), gone: gone.map(nodeKey), plans: plans.map(planView) });
    }
  };
  const runs = async (): Promise<void> => {
    let told = "";
    for await (const _ of poll({ intervalMs: HEARTBEAT_MS, signal })) {
      const { runs } = await reader.listRuns({}, { signal });
      const message = { runs: runs.slice(0, MOST_RUNS).map(runView), runCount: runs.length };
      const fingerprint = JSON.stringify(message);
      await send(fingerprint === told ? {} : message);
      told = fingerprint;
    }
  };
  await Promise.race([nodes(), runs()]);
}

/** Streams a run to a page, until the run has ended and every task's result is known. */
export async function feedRun(reader: Reader, id: string, listener: Listener<RunMessage>): Promise<void> {
  const { send, signal } = listener;
  const news = async (): Promise<void> => {
    let run: Run | undefined;
    for await (const { events } of reader.watchRun({ id }, { signal })) {
      for (const event of events) {
        if (event.kind.case === "run") run = event.kind.value;
        await send(runMessage(event));
      }
    }
    if (run) await feedLateResults(reader, run, listener);
  };
  const heartbeat = async (): Promise<void> => {
    for (;;) await sleep(HEARTBEAT_MS, undefined, { signal }).then(() => send({}));
  };
  await Promise.race([news(), heartbeat()]);
}

/** Polls `getRun` for results that agents give after a run's end, since its events stop there. */
async function feedLateResults(reader: Reader, ended: Run, { send, signal }: Listener<RunMessage>): Promise<void> {
  let unknown = ended.unknownNodes;
  if (unknown.length === 0) return;
  for await (const _ of poll({ intervalMs: HEARTBEAT_MS, signal })) {
    const { run = ended, tasks } = await reader.getRun({ id: ended.id }, { signal });
    for (const task of tasks) if (unknown.includes(task.node)) await send({ task: taskView(task) });
    await send({ run: runView(run) });
    unknown = run.unknownNodes;
    if (unknown.length === 0) return;
  }
}
