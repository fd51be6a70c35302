import { setTimeout as sleep } from "node:timers/promises";
import { KkError, toKkError } from "../../shared/errors.ts";
import { type AgentRemoteService, ExecState } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import type { Logger } from "../../shared/log.ts";
import type { Redactor } from "../../shared/redact.ts";
import { outputRedactor } from "../engine/output-redactor.ts";
import type { NodeStore } from "../state/store.ts";

/** This holds for programs and for readers of logs, each on their own. */
const MOST_AT_ONCE = 16;
/** A program that has only asked for the agent's restart gets this long to end, and so to be reported. */
const LAST_PROGRAMS_MS = 1000;

/** The agent's part of `kkctl exec` and `kkctl logs`. Neither is a task, so both work while one runs. */
export interface RemoteAccess {
  readonly handlers: Handlers<typeof AgentRemoteService, unknown>;
  /** Answers for the programs that still run, and leaves them running. */
  close(): Promise<void>;
}

export function createRemoteAccess(store: NodeStore, log: Logger): RemoteAccess {
  const { host } = store;
  const closing = new AbortController();
  const open = { programs: 0, readers: 0 };

  function admit(kind: keyof typeof open): void {
    if (host.confined) {
      const message = "the node's agent was started with --root, so it runs no programs and reads no logs";
      throw new KkError({ code: "host-unsupported", message, remedy: "Leave this node out." });
    }
    if (open[kind] >= MOST_AT_ONCE) {
      const message = `the node's agent is serving ${MOST_AT_ONCE} ${kind} already`;
      throw new KkError({ code: "command-failed", message, remedy: "End some of them, and try again." });
    }
  }

  async function redactor(): Promise<Redactor> {
    const redact = await outputRedactor(store);
    // That redactor trusts a first line to be kkctl's own.
    return (text) => text && redact(`\n${text}`).slice(1);
  }

  const handlers: RemoteAccess["handlers"] = {
    async runProgram(request, { signal }) {
      try {
        admit("programs");
      } catch (caught) {
        return { result: { state: ExecState.NOT_RUN, problem: toKkError(caught).problems[0] } };
      }
      open.programs += 1;
      try {
        const { plan, id, caller } = request;
        log.info({ plan, exec: id, caller }, "running a program for an admin");
        const { execute } = await import("./exec.ts");
        return { result: await execute(request, { signal, closing: closing.signal, redactor }) };
      } finally {
        open.programs -= 1;
      }
    },

    async *readLog({ plan, caller, query }, { signal }) {
      admit("readers");
      open.readers += 1;
      try {
        log.info({ plan, caller }, "sending a log to an admin");
        const { readLog } = await import("./logs.ts");
        let known: { readonly owned: readonly object[]; readonly redact: Redactor } | undefined;
        for await (const entries of readLog(query, { host, signal })) {
          // A run can bring the node new secrets while its log is followed.
          const owned = store.journal.ledger.entries();
          if (!known || owned.some((entry, index) => entry !== known?.owned[index])) {
            known = { owned, redact: await redactor() };
          }
          const { redact } = known;
          yield { entries: entries.map((entry) => ({ ...entry, text: redact(entry.text) })) };
        }
      } finally {
        open.readers -= 1;
      }
    },
  };

  return {
    handlers,
    async close(): Promise<void> {
      if (open.programs > 0) await sleep(LAST_PROGRAMS_MS);
      closing.abort();
    },
  };
}
