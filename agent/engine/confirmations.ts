import { create, fromJson, toJson } from "@bufbuild/protobuf";
import { KkError, messageOf, problem } from "../../shared/errors.ts";
import { RunTaskRequestSchema, TaskResultSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Logger } from "../../shared/log.ts";
import type { Unconfirmed } from "../state/ledger.ts";
import type { NodeStore } from "../state/store.ts";
import { LiveTask } from "./live-task.ts";
import { runTask } from "./run-task.ts";
import { TaskScope } from "./task-scope.ts";

type InTurn = (work: () => Promise<void>) => Promise<void>;

const LONGEST_WAIT_SECONDS = 24 * 3600;
const KEPT_CONNECTIONS = 16;

/** Reverts a task after which the coordinator could not open a new connection to say that all is well. */
export class Confirmations {
  readonly #store: NodeStore;
  readonly #log: Logger;
  readonly #inTurn: InTurn;
  /** The connections that brought recent tasks before they ended. These prove nothing about new ones. */
  #connections: { readonly task: string; readonly peer: string }[] = [];
  #timer?: NodeJS.Timeout;
  #closed = false;

  constructor(store: NodeStore, log: Logger, inTurn: InTurn) {
    this.#store = store;
    this.#log = log;
    this.#inTurn = inTurn;
  }

  noteConnection(task: string, peer: string): void {
    if (this.#timer && this.#awaited?.task === task) return;
    this.#connections = [...this.#connections, { task, peer }].slice(-KEPT_CONNECTIONS);
  }

  /** Confirms the task that waits, since a later task builds on it and it can no longer be undone alone. */
  taskStarts(task: string): void {
    this.#stopWaiting();
    const awaited = this.#awaited;
    if (awaited && awaited.task !== task) this.#store.journal.add(awaited.task, { type: "confirmed" });
  }

  startWaiting(): void {
    const awaited = this.#awaited;
    if (!awaited || this.#timer || this.#closed) return;
    const timer = setTimeout(() => {
      // The task may be confirmed or resumed while this waits for its turn.
      const undo = async (): Promise<void> => (this.#timer === timer ? this.#undo(awaited) : undefined);
      this.#inTurn(undo).catch((caught: unknown) => this.#log.error(`could not undo a task: ${messageOf(caught)}`));
    }, Math.min(awaited.seconds, LONGEST_WAIT_SECONDS) * 1000);
    this.#timer = timer;
  }

  confirm(task: string, peer: string): Promise<void> {
    const { journal } = this.#store;
    return this.#inTurn(async () => {
      const end = (await journal.recordsOf(task)).findLast((record) => record.type === "end");
      const failure = end && fromJson(TaskResultSchema, end.result, { ignoreUnknownFields: true }).failure;
      if (failure?.code === "not-confirmed") throw new KkError([failure]);
      if (this.#awaited?.task === task) {
        if (this.#connections.some((known) => known.task === task && known.peer === peer)) {
          const message = "the confirmation came over the connection that brought the task";
          throw new KkError({ code: "usage", message, remedy: "Open a new connection for it." });
        }
        this.#stopWaiting();
        journal.add(task, { type: "confirmed" });
      }
      await journal.sync(true);
    });
  }

  close(): void {
    this.#closed = true;
    this.#stopWaiting();
  }

  get #awaited(): Unconfirmed | undefined {
    return this.#store.journal.ledger.unconfirmed;
  }

  #stopWaiting(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  async #undo({ task, seconds }: Unconfirmed): Promise<void> {
    const { journal } = this.#store;
    this.#stopWaiting();
    this.#log.warn({ task }, `no confirmation came within ${seconds} s, so the task is being undone`);
    const finish = (failure: Problem): void => {
      journal.add(task, { type: "end", result: toJson(TaskResultSchema, create(TaskResultSchema, { failure })) });
    };
    const reason = notConfirmed(seconds);
    finish(reason); // first, so that after a crash in the middle of this the task does not read as a success
    const request = create(RunTaskRequestSchema, {
      header: { id: `${task}/undo` },
      steps: [{ id: "undo", kind: { case: "revert", value: { taskIds: [task] } } }],
    });
    const { failure } = await runTask(new TaskScope(this.#store, request, new LiveTask(request)), []);
    if (!failure) return;
    this.#log.error({ task }, `undoing failed: ${failure.message}`);
    finish({ ...reason, message: `${reason.message}, but not in full: ${failure.message}` });
    journal.add(task, { type: "confirmed" }); // trying again and again would restart units for ever
    await journal.sync(true);
  }
}

function notConfirmed(seconds: number): Problem {
  return problem({
    code: "not-confirmed",
    message: `the coordinator did not reach the node over a new connection within ${seconds} s of a change, so the agent undid it`,
    remedy: "Check that the plan's firewall and network settings leave the agent's port open, then apply again.",
  });
}
