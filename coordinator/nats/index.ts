import { Bucket } from "./bucket.ts";
import { Bus } from "./bus.ts";
import { connectToNats, type NatsOptions } from "./connection.ts";
import type { JetStream } from "./jetstream.ts";
import { Logs } from "./logs.ts";
import { Objects } from "./objects.ts";
import { WorkQueue } from "./work-queue.ts";

export type { Bucket, Bus, Logs, NatsOptions, Objects, WorkQueue };

/** All that the coordinator uses of NATS, in terms of bytes. It needs nothing newer than server 2.9.10. */
export interface Nats {
  readonly bucket: Bucket;
  readonly objects: Objects;
  readonly logs: Logs;
  readonly queue: WorkQueue;
  readonly bus: Bus;
  close(): Promise<void>;
}

/** This is short, as a request that was sent to a server just before it died is repeated only after this. */
const REQUEST_TIMEOUT_MS = 3_000;

export async function openNats(options: NatsOptions): Promise<Nats> {
  const connection = await connectToNats(options);
  try {
    const jetStream: JetStream = {
      connection,
      client: connection.jetstream({ timeout: REQUEST_TIMEOUT_MS }),
      manager: await connection.jetstreamManager({ timeout: REQUEST_TIMEOUT_MS, checkAPI: false }),
      replicas: options.replicas,
    };
    // These are opened one at a time: server 2.9 can fail to create the first streams of an account together.
    return {
      bucket: await Bucket.open(jetStream),
      objects: await Objects.open(jetStream),
      logs: await Logs.open(jetStream),
      queue: await WorkQueue.open(jetStream),
      bus: new Bus(connection),
      close: () => connection.close(),
    };
  } catch (caught) {
    await connection.close();
    throw caught;
  }
}
