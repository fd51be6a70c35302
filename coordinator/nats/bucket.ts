import { type KV, StorageType } from "nats";
import {
  apiCodeOf,
  type JetStream,
  purgeSubject,
  readMessage,
  type Stored,
  subjectsUnder,
  withRetry,
} from "./jetstream.ts";

const BUCKET = "kkctl";
const STREAM = `KV_${BUCKET}`;
const CONFLICTS = [10071, 10164];

/** Stores small values by key. A key has letters, digits and `-`, with dots between its parts. */
export class Bucket {
  readonly #jetStream: JetStream;
  readonly #kv: KV;

  private constructor(jetStream: JetStream, kv: KV) {
    this.#jetStream = jetStream;
    this.#kv = kv;
  }

  static async open(jetStream: JetStream): Promise<Bucket> {
    const options = { history: 1, storage: StorageType.File, replicas: jetStream.replicas, allow_direct: false };
    return new Bucket(jetStream, await withRetry(jetStream, () => jetStream.client.views.kv(BUCKET, options)));
  }

  get(key: string): Promise<Stored | undefined> {
    return readMessage(this.#jetStream, STREAM, { last_by_subj: subjectOf(key) });
  }

  /** Every key under `prefix.`, without that prefix. */
  keys(prefix: string): Promise<string[]> {
    return subjectsUnder(this.#jetStream, STREAM, subjectOf(`${prefix}.*`));
  }

  allKeys(): Promise<string[]> {
    return subjectsUnder(this.#jetStream, STREAM, subjectOf(">"));
  }

  put(key: string, data: Uint8Array): Promise<number> {
    return withRetry(this.#jetStream, () => this.#kv.put(key, data));
  }

  /**
   * Writes only if the key is still at `sequence`, which is 0 for one that is absent. It gives the new sequence, or
   * undefined if the key has changed. That may be by this very call, when an answer was lost and it was repeated.
   */
  swap(key: string, sequence: number, data: Uint8Array): Promise<number | undefined> {
    return withRetry(this.#jetStream, () =>
      this.#kv.put(key, data, { previousSeq: sequence }).catch((caught: unknown) => {
        if (CONFLICTS.includes(apiCodeOf(caught) ?? 0)) return undefined;
        throw caught;
      }),
    );
  }

  remove(key: string): Promise<void> {
    return purgeSubject(this.#jetStream, STREAM, subjectOf(key));
  }
}

function subjectOf(key: string): string {
  return `$KV.${BUCKET}.${key}`;
}
