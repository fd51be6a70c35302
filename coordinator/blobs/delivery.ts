import { toKkError } from "../../shared/errors.ts";
import type { AgentEndpoint } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Logger } from "../../shared/log.ts";
import type { AgentPool } from "../agents/pool.ts";
import type { BlobCache } from "./cache.ts";
import { Swarm } from "./swarm.ts";

/** A smaller blob is sent directly, as asking two agents would cost more. */
const SMALLEST_SHARED_BYTES = 4 * 1024 * 1024;
const GRANT_SECONDS = 30;
const GRANT_TIMEOUT_MS = 10_000;
/** A swarm waits this long for a transfer to end, and as long again as it would take at this rate. */
const STALL_LIMIT = { ms: 15_000, bytesPerMs: 2_000 };
/** A first copy that goes slower than this gets a second beside it. */
const HEAD_START_BYTES_PER_MS = 20_000;

interface DeliveryServices {
  readonly blobs: BlobCache;
  readonly pool: AgentPool;
  readonly logger: Logger;
}

/** Gets one run's blobs to its nodes. */
export class BlobDelivery {
  readonly #services: DeliveryServices;
  /** The swarm of each digest, or undefined for a blob that is too small to share. */
  readonly #swarms = new Map<string, Promise<Swarm<AgentEndpoint> | undefined>>();

  constructor(services: DeliveryServices) {
    this.#services = services;
  }

  async noteHolder(node: AgentEndpoint, digest: string): Promise<void> {
    // A node that has a blob needs nothing, even of a replica that has lost it.
    if (await this.#services.blobs.local.has(digest)) (await this.#swarmOf(digest))?.addHolder(node);
  }

  async deliver(node: AgentEndpoint, digest: string, signal: AbortSignal): Promise<void> {
    const { blobs, pool } = this.#services;
    const fromCoordinator = (to: AgentEndpoint): Promise<void> => blobs.send(pool.client(to), digest, signal);
    const fromPeer = (holder: AgentEndpoint, to: AgentEndpoint): Promise<boolean> =>
      this.#pass(digest, holder, to, signal);
    await blobs.ensure(digest);
    const swarm = await this.#swarmOf(digest);
    await (swarm ? swarm.deliver(node, { fromCoordinator, fromPeer }) : fromCoordinator(node));
  }

  #swarmOf(digest: string): Promise<Swarm<AgentEndpoint> | undefined> {
    const make = async (): Promise<Swarm<AgentEndpoint> | undefined> => {
      const size = (await this.#services.blobs.local.size(digest)) ?? 0;
      if (size < SMALLEST_SHARED_BYTES) return undefined;
      const stallMs = STALL_LIMIT.ms + size / STALL_LIMIT.bytesPerMs;
      return new Swarm({ headStartMs: size / HEAD_START_BYTES_PER_MS, stallMs });
    };
    const swarm = this.#swarms.get(digest) ?? make();
    this.#swarms.set(digest, swarm);
    return swarm;
  }

  async #pass(digest: string, holder: AgentEndpoint, to: AgentEndpoint, signal: AbortSignal): Promise<boolean> {
    const { pool, logger } = this.#services;
    const request = { digest, nodeId: to.id, seconds: GRANT_SECONDS };
    let granted = false;
    try {
      const { port, size } = await pool.client(holder).grantBlob(request, { signal, timeoutMs: GRANT_TIMEOUT_MS });
      granted = true;
      await pool
        .client(to)
        .fetchBlob({ digest, nodeId: holder.id, host: holder.peerHost || holder.host, port, size }, { signal });
      return true;
    } catch (caught) {
      signal.throwIfAborted();
      const { code, message } = toKkError(caught);
      if (granted && !["peer-failed", "digest-mismatch"].includes(code)) throw caught;
      logger.warn({ node: to.name, peer: holder.name, digest }, `a peer did not pass on a blob: ${message}`);
      return false;
    }
  }
}
