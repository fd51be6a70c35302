import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { type TaskTicket, TaskTicketSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Logger } from "../../shared/log.ts";
import type { Bus } from "../nats/bus.ts";
import type { WorkQueue } from "../nats/work-queue.ts";
import type { Seal } from "./seal.ts";

/** Messages between replicas that are not stored. They are sealed like records. */
export class Signals {
  readonly #bus: Bus;
  readonly #queue: WorkQueue;
  readonly #seal: Seal;
  readonly #logger: Logger;

  constructor(bus: Bus, queue: WorkQueue, seal: Seal, logger: Logger) {
    this.#bus = bus;
    this.#queue = queue;
    this.#seal = seal;
    this.#logger = logger;
  }

  enqueue(ticket: MessageInitShape<typeof TaskTicketSchema>, lost = false): void {
    this.#queue.publish(this.#seal.close("ticket", TaskTicketSchema, ticket), lost);
  }

  takeTickets(take: (ticket: TaskTicket) => void): () => void {
    return this.#queue.consume((data) => this.#deliver("ticket", TaskTicketSchema, data, take));
  }

  send<Schema extends DescMessage>(topic: string, schema: Schema, value: MessageInitShape<Schema>): void {
    this.#bus.publish(topic, this.#seal.close(topic, schema, value));
  }

  /** Listens to a topic, and gives a function that ends the subscription. */
  on<Schema extends DescMessage>(
    topic: string,
    schema: Schema,
    hear: (value: MessageShape<Schema>, reply: (value: MessageInitShape<Schema>) => void) => void,
  ): () => void {
    return this.#bus.subscribe(topic, (data, reply) =>
      this.#deliver(topic, schema, data, (value) =>
        hear(value, (answer) => reply(this.#seal.close(topic, schema, answer))),
      ),
    );
  }

  /** The first reply, `nobody` if no replica listens, or `silence` if none replies in time. */
  async ask<Schema extends DescMessage>(
    topic: string,
    schema: Schema,
    value: MessageInitShape<Schema>,
    timeoutMs: number,
  ): Promise<MessageShape<Schema> | "nobody" | "silence"> {
    const answer = await this.#bus.ask(topic, this.#seal.close(topic, schema, value), timeoutMs);
    return typeof answer === "string" ? answer : this.#seal.open(topic, schema, answer.data);
  }

  #deliver<Schema extends DescMessage>(
    topic: string,
    schema: Schema,
    data: Uint8Array,
    hear: (value: MessageShape<Schema>) => void,
  ): void {
    try {
      hear(this.#seal.open(topic, schema, data));
    } catch (caught) {
      this.#logger.warn({ err: caught, topic }, "dropped a message from another replica");
    }
  }
}
