import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import type { Run } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { RunOrderSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { type Identity, mayUsePlan } from "../../shared/tls/identity.ts";
import { parseOrder } from "../operations/index.ts";
import { withLateResults } from "../runs/late-results.ts";
import { runOfRequest } from "../runs/lease.ts";
import { runEntry } from "../store/run-store.ts";
import type { Store } from "../store/store.ts";
import type { Api, ApiHandlers } from "./api.ts";
import { viewFor } from "./viewers.ts";

type RunMethod = "startRun" | "watchRun" | "listRuns" | "getRun" | "cancelRun";

const MOST_ID_CHARACTERS = 128;
const EVENTS_IN_MESSAGE = 200;

export function runHandlers({ store, pool, feeds, scheduler }: Api): Pick<ApiHandlers, RunMethod> {
  return {
    async startRun(request, { caller }) {
      if (request.requestId.length > MOST_ID_CHARACTERS) {
        const message = `the request's id has more than ${MOST_ID_CHARACTERS} characters`;
        throw new KkError({ code: "usage", message, remedy: "Use a shorter one, such as a UUID." });
      }
      const order = create(RunOrderSchema, {
        kind: { case: "request", value: request },
        limitedTo: caller.plans?.slice(),
      });
      const parsed = parseOrder(order);
      // A reset that has succeeded leaves no plan to find, and its request must still find its run.
      const repeated =
        request.requestId && parsed.plan && runOfRequest(await store.leases.get(parsed.plan), request.requestId);
      if (repeated) return { run: await store.runs.summary(repeated) };
      const plan = parsed.bringsPlan ? parsed.plan : (await store.plans.require(parsed.plan)).name;
      const claimed = request.operator.replace(/\p{C}/gu, "").slice(0, 128);
      const operator = claimed === "" || claimed === caller.name ? caller.name : `${claimed} (${caller.name})`;
      return { run: await scheduler.start({ plan, operator, operation: parsed.name }, order, parsed) };
    },

    async *watchRun({ id }, { caller, signal }) {
      const view = viewFor(caller);
      const { feed, close } = feeds.open((await findRun(store, id, caller)).id);
      try {
        await feed.reach();
        const { events } = feed.progress;
        for (let told = 0; ; await feed.beyond(feed.sequence, signal)) {
          while (told < events.length) {
            const next = events.slice(told, told + EVENTS_IN_MESSAGE);
            told += next.length;
            const seen = next.flatMap((event) => view.event(event) ?? []);
            if (seen.length > 0) yield { events: seen };
          }
          if (feed.progress.ended) return;
        }
      } finally {
        close();
      }
    },

    async listRuns({ plan }, { caller }) {
      return { runs: (await listRuns(store, plan, caller)).map(viewFor(caller).run) };
    },

    async getRun({ id }, { caller, signal }) {
      const view = viewFor(caller);
      return feeds.use((await findRun(store, id, caller)).id, async (feed) => {
        await feed.reach();
        const { run, tasks } = await withLateResults({ store, pool }, feed.progress, signal);
        return { run: run && view.run(run), tasks: tasks.map(view.task) };
      });
    },

    async cancelRun({ id }, { caller }) {
      return feeds.use((await findRun(store, id, caller)).id, async (feed) => {
        await feed.reach();
        const { run, ended } = feed.progress;
        if (ended) {
          const message = `run ${run.id} has ended already`;
          throw new KkError({ code: "usage", message, remedy: `See \`kkctl runs show ${run.id}\`.` });
        }
        await feed.record(runEntry({ case: "cancel", value: caller.name }));
        return { run: feed.progress.run };
      });
    },
  };
}

/** Lists the runs that the caller may see, newest first. `each` limits how many runs of each plan are read. */
async function listRuns(
  { leases, runs }: Store,
  plan: string,
  caller: Identity,
  each = Number.POSITIVE_INFINITY,
): Promise<Run[]> {
  const plans = (plan === "" ? await leases.keys() : [plan]).filter((name) => mayUsePlan(caller, name));
  const histories = await Promise.all(
    plans.map(async (name) => (await leases.get(name)).history.slice(-each).reverse()),
  );
  const found = await Promise.all(histories.flat().map(({ id }) => runs.findSummary(id)));
  return found.filter((run) => run !== undefined).sort((a, b) => Number(b.startedUnixMs - a.startedUnixMs));
}

async function findRun(store: Store, id: string, caller: Identity): Promise<Run> {
  if (id !== "") return store.runs.summary(id);
  const [newest] = await listRuns(store, "", caller, 1);
  if (newest) return newest;
  throw new KkError({ code: "not-found", message: "there has been no run yet", remedy: "Apply a plan first." });
}
