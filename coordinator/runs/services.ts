import type { Logger } from "../../shared/log.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import type { ArtifactSource } from "../../supply/artifact-source.ts";
import type { AgentPool } from "../agents/pool.ts";
import type { BlobCache } from "../blobs/cache.ts";
import type { Store } from "../store/store.ts";
import type { Activity } from "./activity.ts";
import type { RunFeeds } from "./run-feed.ts";

export interface Timing {
  /** How long a task waits for an agent that has stopped answering. */
  readonly reattachMs: number;
  /** How often each node is observed, and how long a node first waits between two repairs. */
  readonly observeMs: number;
}

export const DEFAULT_TIMING: Timing = { reattachMs: 90_000, observeMs: 30_000 };

/** The parts of one replica that the scheduler, the observer and the API all use. */
export interface Services {
  readonly store: Store;
  readonly feeds: RunFeeds;
  readonly pool: AgentPool;
  /** This replica's own certificate and key. */
  readonly credentials: LiveCredentials;
  readonly blobs: BlobCache;
  readonly artifacts: ArtifactSource;
  readonly timing: Timing;
  readonly activity: Activity;
  readonly logger: Logger;
}
