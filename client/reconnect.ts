import { setTimeout as sleep } from "node:timers/promises";
import { KkError } from "../shared/errors.ts";
import { type CoordinatorClient, withCoordinator } from "./connect.ts";

const GIVE_UP_AFTER_MS = 120_000;
const PAUSE_MS = 1000;

export interface Reconnecting {
  readonly context?: string;
  readonly signal: AbortSignal;
  readonly onLost: () => void;
}

/**
 * Repeats `watch` on a new connection while the coordinator is away, which also restarts an embedded one. `watch` calls
 * `heard` whenever the coordinator answers, and that resets the time limit.
 */
export async function withReconnection<Result>(
  first: CoordinatorClient,
  { context, signal, onLost }: Reconnecting,
  watch: (client: CoordinatorClient, heard: () => void) => Promise<Result>,
): Promise<Result> {
  let lostAt: number | undefined;
  const heard = (): void => {
    lostAt = undefined;
  };
  for (let attempt = 0; ; attempt++) {
    try {
      return await (attempt === 0 ? watch(first, heard) : withCoordinator({ context }, (next) => watch(next, heard)));
    } catch (caught) {
      // A coordinator that is shutting down cancels its streams.
      const lost = caught instanceof KkError && ["unreachable", "cancelled", "store-failed"].includes(caught.code);
      if (!lost || signal.aborted) throw caught;
      if (lostAt === undefined) onLost();
      lostAt ??= Date.now();
      if (Date.now() - lostAt > GIVE_UP_AFTER_MS) throw caught;
      await sleep(PAUSE_MS, undefined, { signal });
    }
  }
}
