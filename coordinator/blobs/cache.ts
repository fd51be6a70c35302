import { blobsIn } from "../../compile/core/steps.ts";
import { type BlobStore, pruneUnused } from "../../shared/blobs/blob-store.ts";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { KkError } from "../../shared/errors.ts";
import { ReplicaService } from "../../shared/gen/kkctl/v1/replica_pb.ts";
import { BlobNoticeSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import type { Logger } from "../../shared/log.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import type { AgentClient } from "../agents/pool.ts";
import { createGate } from "../agents/throttle.ts";
import type { PlanStore } from "../store/plan-store.ts";
import { RecordLost } from "../store/seal.ts";
import type { Signals } from "../store/signals.ts";

const ASK = { attempts: 3, timeoutMs: 3_000 };
const UPLOADS = { atOnce: 16, holdMs: 20_000 };

/** This replica's blobs. The replicas copy each other's, so that any of them can run any task. */
export class BlobCache {
  readonly local: BlobStore;
  readonly #signals: Signals;
  readonly #credentials: LiveCredentials;
  readonly #logger: Logger;
  readonly #stopped = new AbortController();
  readonly #copying = new Map<string, Promise<void>>();
  readonly #gate = createGate(UPLOADS.atOnce, UPLOADS.holdMs);
  #address = "";

  constructor(local: BlobStore, signals: Signals, credentials: LiveCredentials, logger: Logger) {
    this.local = local;
    this.#signals = signals;
    this.#credentials = credentials;
    this.#logger = logger;
  }

  /** Starts sharing with the other replicas, which reach this one at `address`. */
  share(address: string): void {
    this.#address = address;
    const warn = (err: unknown): void => this.#logger.warn({ err }, "could not share a blob between replicas");
    this.#signals.on("blobs.wanted", BlobNoticeSchema, ({ digests }, reply) => {
      this.local.missing(digests).then((missing) => missing.length === 0 && reply({ digests, address }), warn);
    });
    this.#signals.on("blobs.offered", BlobNoticeSchema, (offer) => {
      if (offer.address !== address) this.#copyAll(offer.digests).catch(warn);
    });
  }

  /** Has the other replicas copy these now, while this one is still there to give them. */
  announce(digests: readonly string[]): void {
    if (digests.length === 0) return;
    this.#signals.send("blobs.offered", BlobNoticeSchema, { digests: [...new Set(digests)], address: this.#address });
  }

  async send(agent: AgentClient, digest: string, signal: AbortSignal): Promise<void> {
    await this.ensure(digest);
    await this.#gate(async () => {
      signal.throwIfAborted();
      const content = this.local.read(digest);
      await agent.putBlob(toChunks(digest, content), { signal }).finally(() => content.destroy());
    });
  }

  close(): void {
    this.#stopped.abort();
  }

  async #copyAll(digests: readonly string[]): Promise<void> {
    for (const digest of await this.local.missing(digests)) await this.ensure(digest);
  }

  /** Copies a blob from another replica if this one lacks it. */
  async ensure(digest: string): Promise<void> {
    if (await this.local.has(digest)) return;
    const copying = this.#copying.get(digest) ?? this.#copy(digest).finally(() => this.#copying.delete(digest));
    this.#copying.set(digest, copying);
    await copying;
  }

  async #copy(digest: string): Promise<void> {
    let failure: unknown = new KkError({
      code: "blob-invalid",
      message: `no coordinator replica that is up has the file ${digest}`,
      remedy: "Apply the plan again, which uploads or downloads it anew. If a bundle brought it, add --bundle.",
    });
    for (let attempt = 0; attempt < ASK.attempts && !this.#stopped.signal.aborted; attempt++) {
      const holder = await this.#signals.ask("blobs.wanted", BlobNoticeSchema, { digests: [digest] }, ASK.timeoutMs);
      try {
        if (typeof holder !== "string") return await this.#download(holder.address, digest);
      } catch (caught) {
        failure = caught;
      }
    }
    throw failure;
  }

  async #download(address: string, digest: string): Promise<void> {
    const channel = openChannel(address, this.#credentials.current, { role: "coordinator" });
    const replica = createClient(ReplicaService, channel, ({ details }) => {
      const message = `cannot copy ${digest} from the coordinator replica at ${address}: ${details}`;
      return new KkError({ code: "unreachable", message, remedy: "Check the address that this replica advertises." });
    });
    const { signal } = this.#stopped;
    async function* content(): AsyncIterable<Uint8Array> {
      for await (const { data } of replica.getBlob({ digest }, { signal })) yield data;
    }
    await this.local.put(digest, content()).finally(() => channel.close());
  }
}

/** Deletes unused blobs. What kkctl uploaded for a kept revision stays, as it cannot be downloaded again. */
export async function pruneCache(cache: BlobStore, plans: PlanStore): Promise<void> {
  const keep: string[] = [];
  for (const record of await plans.list()) {
    for (const { number } of record.revisions) {
      try {
        for (const { digest } of blobsIn((await plans.load(record, number)).input)) keep.push(digest);
      } catch (caught) {
        // A revision that is lost can never be applied again, and must not keep the cache from being pruned.
        if (!(caught instanceof RecordLost)) throw caught;
      }
    }
  }
  await pruneUnused(cache, keep);
}
