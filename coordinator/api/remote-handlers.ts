import { PassThrough } from "node:stream";
import { create } from "@bufbuild/protobuf";
import { KkError, messageOf, problemsOn } from "../../shared/errors.ts";
import { describeOutcomes, outcomesOf } from "../../shared/exec.ts";
import { ExecRecordSchema, type RemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import { createRedactor, type Redactor } from "../../shared/redact.ts";
import type { Identity } from "../../shared/tls/identity.ts";
import { Directory } from "../agents/directory.ts";
import { type Execution, runEverywhere } from "../remote/exec.ts";
import { checkExecRequest, chosenNodes, namedNode } from "../remote/requests.ts";
import { newRunId } from "../store/run-store.ts";
import type { Api } from "./api.ts";
import { recentSecrets } from "./support-handlers.ts";

const MOST_OPERATOR_CHARACTERS = 128;

/** The handlers behind `kkctl exec` and `kkctl logs`. They take no lease, so they work while a run holds the plan. */
export function remoteHandlers({ store, pool, logger }: Api): Handlers<typeof RemoteService, Identity> {
  // A node blanks the secrets that it has. The others are blanked here, as it must not learn them.
  const redactorFor = async (plan: PlanRecord): Promise<Redactor> =>
    createRedactor(await recentSecrets(store.plans, plan));

  /** Runs a recorded exec and records its end, whether or not the caller still reads the results. */
  async function carryOut(execution: Execution, results: PassThrough): Promise<void> {
    const { record } = execution;
    const about = { plan: record.plan, exec: record.id, caller: record.caller };
    logger.info({ ...about, program: record.argv[0], nodes: execution.agents.size }, "an exec began");
    const outcomes = outcomesOf(await runEverywhere(execution, (result) => results.write(result)));
    logger.info({ ...about, outcomes: describeOutcomes(outcomes) }, "an exec ended");
    await store.execs
      .update({ ...record, outcomes, endedUnixMs: BigInt(Date.now()) })
      .catch((caught: unknown) => logger.warn(about, `could not record the end of an exec: ${messageOf(caught)}`));
    results.end();
  }

  return {
    async *exec(request, { caller, signal }) {
      checkExecRequest(request);
      const plan = await store.plans.require(request.plan);
      const nodes = await chosenNodes(store.plans, plan, request);
      const redact = await redactorFor(plan);
      const directory = new Directory(pool, await store.nodes.read());
      const record = create(ExecRecordSchema, {
        id: newRunId(),
        plan: plan.name,
        caller: caller.name,
        operator: request.operator.slice(0, MOST_OPERATOR_CHARACTERS),
        argv: request.argv.map(redact),
        timeoutSeconds: request.timeoutSeconds,
        startedUnixMs: BigInt(Date.now()),
        outcomes: [{ nodes: nodes.map(({ name }) => name) }],
      });
      await store.execs.add(record, request.requestId);

      const agents = new Map(nodes.map((node) => [node.name, directory.agentAt(plan.name, node)]));
      const results = new PassThrough({ objectMode: true });
      void carryOut({ request, record, agents, redact, signal }, results);
      yield { event: { case: "started", value: record } };
      for await (const value of results) yield { event: { case: "result", value } };
    },

    async listExecs({ plan }) {
      // A plan that has been reset keeps its history.
      const execs = await store.execs.list(plan);
      return { execs: execs.length > 0 ? execs : await store.execs.list((await store.plans.require(plan)).name) };
    },

    async *streamLog({ plan: name, node, query }, { caller, signal }) {
      const plan = await store.plans.require(name);
      const agent = new Directory(pool, await store.nodes.read()).agentAt(plan.name, namedNode(plan, node));
      let known = { revisions: revisionsOf(plan), redact: await redactorFor(plan) };
      try {
        for await (const { entries } of agent.readLog({ plan: plan.name, caller: caller.name, query }, { signal })) {
          // A run can bring new secrets while the log is followed.
          const now = query?.follow ? await store.plans.get(plan.name) : plan;
          const revisions = revisionsOf(now);
          if (now.head > 0 && revisions !== known.revisions) known = { revisions, redact: await redactorFor(now) };
          yield { entries: entries.map((entry) => ({ ...entry, text: known.redact(entry.text) })) };
        }
      } catch (caught) {
        throw new KkError(problemsOn(node, caught));
      }
    },
  };
}

function revisionsOf({ revisions }: PlanRecord): string {
  return revisions.map(({ object }) => object).join();
}
