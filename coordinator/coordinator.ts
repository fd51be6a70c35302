import { setTimeout as sleep } from "node:timers/promises";
import { BlobStore } from "../shared/blobs/blob-store.ts";
import { listen } from "../shared/grpc/server.ts";
import type { Logger } from "../shared/log.ts";
import { describeCertificate, isDueForRenewal, LiveCredentials } from "../shared/tls/credentials.ts";
import { serverCredentials } from "../shared/tls/grpc.ts";
import { type Authority, issueCredentials } from "../shared/tls/issue.ts";
import { createApiServer } from "./api/server.ts";
import { createArtifactSource } from "./artifacts/index.ts";
import { AgentPool } from "./fleet/agent-pool.ts";
import { BlobCache } from "./fleet/blob-cache.ts";
import { Observer } from "./fleet/observer.ts";
import { Repairs } from "./fleet/repairs.ts";
import type { NatsOptions } from "./nats/index.ts";
import { repeat } from "./repeat.ts";
import { RunFeeds } from "./scheduler/run-feed.ts";
import { Scheduler } from "./scheduler/scheduler.ts";
import { DEFAULT_TIMING, type Services, type Timing } from "./services.ts";
import { openStore } from "./store/store.ts";

export interface CoordinatorOptions {
  readonly nats: NatsOptions;
  /** The CA that the replicas share. The coordinator issues its own certificate from it. */
  readonly ca: Authority;
  /** 32 bytes that encrypt what is stored. The replicas share them. */
  readonly stateKey: Uint8Array;
  /** Where this replica keeps binaries and images. */
  readonly cacheDir: string;
  /** `HOST:PORT`. With port 0 the system chooses. */
  readonly listen: string;
  /** `HOST:PORT` at which other replicas reach this one. The default is the listen address. */
  readonly advertise?: string;
  /** A standing coordinator keeps observing and repairing. An embedded one must be the only replica. */
  readonly standing: boolean;
  readonly timing?: Partial<Timing>;
  readonly logger: Logger;
}

export interface Coordinator {
  readonly port: number;
  /** For how long no call has been open and no run active. Zero while there is one. */
  idleMs(): number;
  /** Active runs stay stored, for another replica or the next start to carry on. */
  close(): Promise<void>;
}

const IDENTITY = { role: "coordinator", name: "coordinator" } as const;
const PATROL_MS = 1_000;
const HOUSEKEEPING_MS = 5 * 60_000;
/** With NATS down, stopping does not wait for it to come back. */
const LAST_WRITE_MS = 2_000;

export async function startCoordinator(options: CoordinatorOptions): Promise<Coordinator> {
  const { ca, standing, logger } = options;
  const credentials = new LiveCredentials(await issueCredentials(ca, IDENTITY));
  const services = await openServices(options, credentials);
  const scheduler = new Scheduler(services);
  const observer = new Observer(services);
  const stopped = new AbortController();

  let openCalls = 0;
  let lastCall = performance.now();
  const server = createApiServer({ ...services, ca, scheduler, observer, standing }, () => {
    openCalls += 1;
    return () => {
      openCalls -= 1;
      lastCall = performance.now();
    };
  });

  const close = async (): Promise<void> => {
    stopped.abort();
    server.forceShutdown();
    for (const part of [scheduler, observer, services.feeds, services.blobs, services.pool]) part.close();
    await Promise.race([observer.save().catch(() => {}), sleep(LAST_WRITE_MS, undefined, { ref: false })]);
    await services.store.close();
  };
  const port = await listen(server, options.listen, serverCredentials(credentials)).catch(async (caught: unknown) => {
    await close();
    throw caught;
  });
  services.blobs.share(options.advertise ?? options.listen.replace(/:\d+$/, `:${port}`));

  repeat(HOUSEKEEPING_MS, stopped.signal, logger, "do its housekeeping", async () => {
    const due = isDueForRenewal(describeCertificate(credentials.current.certificatePem));
    if (due) credentials.replace(await issueCredentials(ca, IDENTITY));
    await observer.save();
  });
  if (standing) patrol(services, observer, scheduler, stopped.signal);

  const idleMs = (): number =>
    openCalls > 0 || scheduler.busy ? 0 : performance.now() - Math.max(lastCall, scheduler.lastLed);
  return { port, idleMs, close };
}

async function openServices(options: CoordinatorOptions, credentials: LiveCredentials): Promise<Services> {
  const { logger } = options;
  const store = await openStore(options.nats, options.stateKey, logger);
  const cache = new BlobStore(options.cacheDir);
  return {
    store,
    feeds: new RunFeeds(store),
    pool: new AgentPool(credentials),
    blobs: new BlobCache(cache, store.signals, credentials, logger),
    artifacts: createArtifactSource(cache),
    timing: { ...DEFAULT_TIMING, ...options.timing },
    logger,
  };
}

function patrol(services: Services, observer: Observer, scheduler: Scheduler, signal: AbortSignal): void {
  const repairs = new Repairs(services, observer, scheduler);
  repeat(PATROL_MS, signal, services.logger, "look after the nodes", async () => {
    const records = await services.store.plans.list();
    for (const record of records) observer.observeDue(record);
    await Promise.all(records.map((record) => repairs.consider(record)));
  });
}
