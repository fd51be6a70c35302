import { setTimeout as sleep } from "node:timers/promises";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { listen } from "../../shared/grpc/server.ts";
import type { Logger } from "../../shared/log.ts";
import { repeat } from "../../shared/poll.ts";
import { LiveCredentials } from "../../shared/tls/credentials.ts";
import { anonymousServerCredentials, serverCredentials } from "../../shared/tls/grpc.ts";
import { type Authority, issueCredentials } from "../../shared/tls/issue.ts";
import { createArtifactSource } from "../../supply/artifact-source.ts";
import { keepRenewing } from "../access/renewal.ts";
import { type AccessServices, DEFAULT_CERTIFICATE_LIFETIME_MS, type JoinOptions } from "../access/services.ts";
import { createJoinServer } from "../access/tokens.ts";
import { AgentPool } from "../agents/pool.ts";
import { Tunnels } from "../agents/tunnels.ts";
import { createApiServer } from "../api/server.ts";
import { BlobCache, pruneCache } from "../blobs/cache.ts";
import type { NatsOptions } from "../nats/connection.ts";
import { Observer } from "../observe/observer.ts";
import { Repairs } from "../observe/repairs.ts";
import { Activity } from "../runs/activity.ts";
import { RunFeeds } from "../runs/run-feed.ts";
import { Scheduler } from "../runs/scheduler.ts";
import { DEFAULT_TIMING, type Services, type Timing } from "../runs/services.ts";
import { openStore } from "../store/store.ts";
import { type MetricsAddress, serveMetrics } from "./metrics.ts";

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
  /** The lifetime of the replica's own certificate and the nodes'. The default is a year. */
  readonly certificateLifetimeMs?: number;
  /** Where nodes join by token. Without this, they cannot. */
  readonly join?: JoinOptions;
  /** Where to serve metrics and health over plain HTTP, if anywhere. */
  readonly metrics?: MetricsAddress;
  readonly timing?: Partial<Timing>;
  readonly logger: Logger;
}

export interface Coordinator {
  readonly port: number;
  /** For how long no call has been open and no run active. Zero while there is one. */
  idleMs(): number;
  /** Stops the replica. Active runs stay stored, for another replica or the next start to carry on. */
  close(): Promise<void>;
}

const IDENTITY = { role: "coordinator", name: "coordinator" } as const;
/** Pruning starts after a delay, so that the command that starts an embedded coordinator does not wait for it. */
const PRUNING = { afterMs: 60_000, everyMs: 24 * 3600_000 };
const RECONCILE_MS = 1_000;
const HOUSEKEEPING_MS = 5 * 60_000;
/** Stopping waits only this long for its last write, in case NATS is down. */
const LAST_WRITE_MS = 2_000;

/** Starts one replica: its API, its scheduler, its observer and its background work. */
export async function startCoordinator(options: CoordinatorOptions): Promise<Coordinator> {
  const { standing, logger } = options;
  const services = await openServices(options);
  const scheduler = new Scheduler(services);
  const observer = new Observer(services);
  const stopped = new AbortController();

  let openCalls = 0;
  let lastCall = performance.now();
  const server = createApiServer({ ...services, scheduler, observer, standing }, () => {
    openCalls += 1;
    return () => {
      openCalls -= 1;
      lastCall = performance.now();
    };
  });

  const joinServer = createJoinServer(services);

  const close = async (): Promise<void> => {
    stopped.abort();
    server.forceShutdown();
    joinServer.forceShutdown();
    await services.tunnels.close();
    for (const part of [scheduler, observer, services.feeds, services.blobs, services.pool]) part.close();
    await Promise.race([observer.save().catch(() => {}), sleep(LAST_WRITE_MS, undefined, { ref: false })]);
    await services.store.close();
  };
  const bind = async (): Promise<number> => {
    if (options.metrics) await serveMetrics(options.metrics, services, observer, stopped.signal);
    if (options.join) await listen(joinServer, options.join.listen, anonymousServerCredentials(services.credentials));
    return listen(server, options.listen, serverCredentials(services.credentials));
  };
  const port = await bind().catch(async (caught: unknown) => {
    await close();
    throw caught;
  });
  services.blobs.share(options.advertise ?? options.listen.replace(/:\d+$/, `:${port}`));

  repeat(HOUSEKEEPING_MS, stopped.signal, logger, "do its housekeeping", () => observer.save());
  const prune = (): Promise<void> => pruneCache(services.blobs.local, services.store.plans);
  setTimeout(() => repeat(PRUNING.everyMs, stopped.signal, logger, "prune its cache", prune), PRUNING.afterMs).unref();
  keepRenewing(services, stopped.signal);
  if (standing) keepReconciling(services, observer, scheduler, stopped.signal);

  const idleMs = (): number =>
    openCalls > 0 || scheduler.busy ? 0 : performance.now() - Math.max(lastCall, scheduler.lastLed);
  return { port, idleMs, close };
}

async function openServices(options: CoordinatorOptions): Promise<AccessServices> {
  const { ca, stateKey, join, logger, certificateLifetimeMs = DEFAULT_CERTIFICATE_LIFETIME_MS } = options;
  const credentials = new LiveCredentials(await issueCredentials(ca, IDENTITY, { lifetimeMs: certificateLifetimeMs }));
  const store = await openStore(options.nats, options.stateKey, logger);
  const cache = new BlobStore(options.cacheDir);
  const tunnels = new Tunnels(store, options.standing);
  return {
    ca,
    stateKey,
    join,
    certificateLifetimeMs,
    credentials,
    tunnels,
    store,
    feeds: new RunFeeds(store),
    pool: new AgentPool(credentials, (node) => tunnels.route(node)),
    blobs: new BlobCache(cache, store.signals, credentials, logger),
    artifacts: createArtifactSource(cache),
    timing: { ...DEFAULT_TIMING, ...options.timing },
    activity: new Activity(logger),
    logger,
  };
}

function keepReconciling(services: Services, observer: Observer, scheduler: Scheduler, signal: AbortSignal): void {
  const repairs = new Repairs(services, observer, scheduler);
  repeat(RECONCILE_MS, signal, services.logger, "look after the nodes", async () => {
    const records = await services.store.plans.list();
    for (const record of records) observer.observeDue(record);
    await Promise.all(records.map((record) => repairs.consider(record)));
  });
}
