import { setMaxListeners } from "node:events";
import { TaskHeartbeatSchema, type TaskTicket } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { BlobDelivery } from "../blobs/delivery.ts";
import { runEntry } from "../store/run-store.ts";
import type { RunFeed } from "./run-feed.ts";
import type { Services } from "./services.ts";
import { performTask } from "./task-call.ts";

export const HEARTBEAT_MS = 1_000;

/** Takes tasks from the work queue, calls their agents and records the outcomes, whichever replica leads the run. */
export class Worker {
  readonly #services: Services;
  readonly #stopped = new AbortController();
  /** The tickets in hand, by run, task and epoch. */
  readonly #held = new Map<string, TaskTicket>();
  readonly #deliveries = new WeakMap<RunFeed, BlobDelivery>();
  readonly #stopTaking: () => void;
  readonly #timer: NodeJS.Timeout;

  constructor(services: Services) {
    this.#services = services;
    setMaxListeners(0, this.#stopped.signal);
    this.#stopTaking = services.store.signals.takeTickets((ticket) => void this.#take(ticket));
    this.#timer = setInterval(() => this.#sendHeartbeats(), HEARTBEAT_MS);
  }

  /** Stops taking and following tasks. The agents carry on, and whoever gets the tasks next attaches to them. */
  close(): void {
    this.#stopTaking();
    clearInterval(this.#timer);
    this.#stopped.abort();
  }

  async #take(ticket: TaskTicket): Promise<void> {
    const key = `${ticket.run} ${ticket.task} ${ticket.epoch}`;
    if (this.#held.has(key)) return;
    this.#held.set(key, ticket);
    const { signal } = this.#stopped;
    const { feed, close } = this.#services.feeds.open(ticket.run);
    try {
      await feed.reach(Number(ticket.sequence));
      const delivery = this.#deliveries.get(feed) ?? new BlobDelivery(this.#services);
      this.#deliveries.set(feed, delivery);
      const outcome = await performTask({ ...this.#services, delivery }, feed, ticket, signal);
      if (!outcome || signal.aborted) return;
      await feed.record(runEntry({ case: "outcome", value: outcome }));
      const task = feed.progress.tasks.get(ticket.task);
      if (task?.endedUnixMs) this.#services.activity.taskEnded(feed.progress.run, task);
    } catch (caught) {
      const { run, task } = ticket;
      if (!signal.aborted) this.#services.logger.warn({ err: caught, run, task }, "gave a task back to its leader");
    } finally {
      close();
      this.#held.delete(key);
    }
  }

  #sendHeartbeats(): void {
    const byRun = new Map<string, string[]>();
    for (const { run, task } of this.#held.values()) {
      const tasks = byRun.get(run) ?? [];
      tasks.push(task);
      byRun.set(run, tasks);
    }
    for (const [run, tasks] of byRun) this.#services.store.signals.send(`tasks.${run}`, TaskHeartbeatSchema, { tasks });
  }
}
