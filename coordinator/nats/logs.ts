import { nuid, StorageType } from "nats";
import { type JetStream, purgeSubject, readSubject, type Stored, subjectsUnder, withRetry } from "./jetstream.ts";

const STREAM = "KKCTL_RUNS";

/** Append-only logs by name. Sequence numbers rise, with gaps, as all logs share one stream. */
export class Logs {
  readonly #jetStream: JetStream;

  private constructor(jetStream: JetStream) {
    this.#jetStream = jetStream;
  }

  static async open(jetStream: JetStream): Promise<Logs> {
    const config = { name: STREAM, subjects: [subjectOf("*")], storage: StorageType.File };
    await withRetry(jetStream, () => jetStream.manager.streams.add({ ...config, num_replicas: jetStream.replicas }));
    return new Logs(jetStream);
  }

  async append(name: string, data: Uint8Array): Promise<number> {
    const msgID = nuid.next();
    const { client } = this.#jetStream;
    return (await withRetry(this.#jetStream, () => client.publish(subjectOf(name), data, { msgID }))).seq;
  }

  read(name: string, after: number): AsyncIterable<Stored> {
    return readSubject(this.#jetStream, STREAM, subjectOf(name), after);
  }

  names(): Promise<string[]> {
    return subjectsUnder(this.#jetStream, STREAM, subjectOf("*"));
  }

  remove(name: string): Promise<void> {
    return purgeSubject(this.#jetStream, STREAM, subjectOf(name));
  }
}

function subjectOf(name: string): string {
  return `kkctl.runs.${name}`;
}
