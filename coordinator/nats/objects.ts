import { DiscardPolicy, type ObjectStore, StorageType } from "nats";
import { type JetStream, purgeSubject, readSubject, subjectsUnder, withRetry } from "./jetstream.ts";

const BUCKET = "kkctl";
const STREAM = `OBJ_${BUCKET}`;
const CHUNK_BYTES = 512 * 1024;

/** Stores values of any size, by name. */
export class Objects {
  readonly #jetStream: JetStream;
  readonly #store: ObjectStore;

  private constructor(jetStream: JetStream, store: ObjectStore) {
    this.#jetStream = jetStream;
    this.#store = store;
  }

  static async open(jetStream: JetStream): Promise<Objects> {
    // The client would send its own options as the stream's, and nats-server refuses unknown fields from 2.12.
    await withRetry(jetStream, () =>
      jetStream.manager.streams.add({
        name: STREAM,
        subjects: [`$O.${BUCKET}.C.>`, `$O.${BUCKET}.M.>`],
        storage: StorageType.File,
        num_replicas: jetStream.replicas,
        discard: DiscardPolicy.New,
        allow_direct: true,
        allow_rollup_hdrs: true,
      }),
    );
    return new Objects(jetStream, await withRetry(jetStream, () => jetStream.client.views.os(BUCKET)));
  }

  async put(name: string, data: Uint8Array): Promise<void> {
    await withRetry(this.#jetStream, () =>
      this.#store.putBlob({ name, options: { max_chunk_size: CHUNK_BYTES } }, data),
    );
  }

  /**
   * Reads an object chunk by chunk. The client's own `get` uses a consumer, and hangs if that consumer's server is
   * lost.
   */
  async get(name: string): Promise<Uint8Array | undefined> {
    const info = await withRetry(this.#jetStream, () => this.#store.info(name));
    if (!info || info.deleted) return undefined;
    const chunks: Uint8Array[] = [];
    for await (const { data } of readSubject(this.#jetStream, STREAM, `$O.${BUCKET}.C.${info.nuid}`)) {
      if (chunks.push(data) === info.chunks) return Buffer.concat(chunks);
    }
    return undefined;
  }

  async names(): Promise<string[]> {
    const encoded = await subjectsUnder(this.#jetStream, STREAM, `$O.${BUCKET}.M.>`);
    return encoded.map((name) => Buffer.from(name, "base64url").toString());
  }

  async remove(name: string): Promise<void> {
    await withRetry(this.#jetStream, () => this.#store.delete(name));
    // Deleting leaves a marker, which would stay for ever.
    const encoded = Buffer.from(name).toString("base64").replaceAll("+", "-").replaceAll("/", "_");
    await purgeSubject(this.#jetStream, STREAM, `$O.${BUCKET}.M.${encoded}`);
  }
}
