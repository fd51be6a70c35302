import { AckPolicy, nanos, RetentionPolicy, StorageType } from "nats";
import { type JetStream, withRetry } from "./jetstream.ts";

const STREAM = "KKCTL_TASKS";
const SUBJECT = "kkctl.tasks";
const DELIVERY = "kkctl.deliver.tasks";
const GROUP = "coordinators";

/**
 * Hands each message to one replica. A message is acknowledged on arrival, so a slow task holds up no other, and it
 * can be lost: whoever publishes one must publish it again until the work is known to be done.
 */
export class WorkQueue {
  readonly #jetStream: JetStream;

  private constructor(jetStream: JetStream) {
    this.#jetStream = jetStream;
  }

  static async open(jetStream: JetStream): Promise<WorkQueue> {
    const { manager, replicas } = jetStream;
    await withRetry(jetStream, () =>
      manager.streams.add({
        name: STREAM,
        subjects: [SUBJECT],
        retention: RetentionPolicy.Workqueue,
        storage: StorageType.File,
        num_replicas: replicas,
        max_age: nanos(10 * 60_000),
      }),
    );
    await withRetry(jetStream, () =>
      manager.consumers.add(STREAM, {
        durable_name: GROUP,
        deliver_subject: DELIVERY,
        deliver_group: GROUP,
        ack_policy: AckPolicy.Explicit,
        ack_wait: nanos(10_000),
        max_ack_pending: 20_000,
      }),
    );
    return new WorkQueue(jetStream);
  }

  /** Queues a message. A `lost` one goes straight to a replica, as the stream or its consumer may be what lost it. */
  publish(data: Uint8Array, lost = false): void {
    const { connection } = this.#jetStream;
    if (!connection.isClosed()) connection.publish(lost ? DELIVERY : SUBJECT, data);
  }

  /** Takes messages, and gives a function that stops that. */
  consume(take: (data: Uint8Array) => void): () => void {
    const subscription = this.#jetStream.connection.subscribe(DELIVERY, {
      queue: GROUP,
      callback: (error, message) => {
        if (error) return;
        message.respond();
        take(message.data);
      },
    });
    return () => subscription.unsubscribe();
  }
}
