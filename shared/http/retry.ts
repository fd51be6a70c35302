import { setTimeout as sleep } from "node:timers/promises";
import { KkError } from "../errors.ts";
import { HttpFailure } from "./failure.ts";

export interface RetryOptions {
  readonly signal?: AbortSignal;
  readonly attempts?: number;
  /** The first wait, which then doubles. */
  readonly backOffMs?: number;
  readonly onRetry?: (failure: Error, waitMs: number) => void;
  /** A count that grows as the work advances. An attempt that takes it to a new high is not held against the limit. */
  readonly progress?: () => number;
}

const LONGEST_BACK_OFF_MS = 15_000;
const LONGEST_RETRY_AFTER_MS = 10 * 60_000;
/** A host that takes no connection at all gets fewer attempts, as it rarely recovers soon. */
const ATTEMPTS_WHEN_UNREACHABLE = 3;

/** Repeats work that failed on the far side in a way that may pass. A failure of the local disk is never retried. */
export async function withRetries<Result>(work: () => Promise<Result>, options: RetryOptions = {}): Promise<Result> {
  const { signal, attempts = 12, backOffMs = 200, onRetry, progress } = options;
  let best = 0;
  let unreachable = 0;
  for (let failures = 1; ; failures++) {
    try {
      return await work();
    } catch (caught) {
      signal?.throwIfAborted();
      if (!isTransient(caught)) throw caught;
      const reached = progress?.() ?? 0;
      if (reached > best) [best, failures] = [reached, 1];
      const http = caught instanceof HttpFailure ? caught : undefined;
      unreachable = http?.unreachable && best === 0 ? unreachable + 1 : 0;
      const asked = http?.retryAfterMs ?? 0;
      if (failures >= attempts || unreachable >= ATTEMPTS_WHEN_UNREACHABLE) throw caught;
      if (asked > LONGEST_RETRY_AFTER_MS) {
        const message = `${caught.message} (it asks to wait ${Math.ceil(asked / 60_000)} minutes)`;
        throw new HttpFailure(message, { transient: false, status: http?.status, cause: caught });
      }
      const backOff = Math.min(backOffMs * 2 ** (failures - 1), LONGEST_BACK_OFF_MS) * (0.5 + Math.random() / 2);
      const waitMs = Math.max(asked, backOff);
      onRetry?.(caught, waitMs);
      await sleep(waitMs, undefined, { signal });
    }
  }
}

function isTransient(caught: unknown): caught is Error {
  if (caught instanceof HttpFailure) return caught.transient;
  return caught instanceof KkError && caught.code === "digest-mismatch";
}
