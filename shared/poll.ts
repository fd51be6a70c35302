import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "./log.ts";

export interface PollOptions {
  /** The pause between two attempts. */
  readonly intervalMs: number;
  /** With this, each pause is half as long again as the one before, up to this length. */
  readonly maxIntervalMs?: number;
  /** Without this, the attempts go on until the signal aborts or the loop is left. */
  readonly timeoutMs?: number;
  /** Ends a pause with an AbortError. */
  readonly signal?: AbortSignal;
}

/**
 * Paces a loop that waits for something: `for await (const { isLast } of poll(options))`. The first attempt is made at
 * once. The last one begins after the time is up, so a slow attempt cannot make the loop miss what happened during it.
 */
export async function* poll({
  intervalMs,
  maxIntervalMs = intervalMs,
  timeoutMs = Number.POSITIVE_INFINITY,
  signal,
}: PollOptions): AsyncGenerator<{ readonly isLast: boolean }> {
  const deadline = performance.now() + timeoutMs;
  for (let pauseMs = intervalMs; performance.now() < deadline; pauseMs = Math.min(pauseMs * 1.5, maxIntervalMs)) {
    yield { isLast: false };
    await sleep(pauseMs, undefined, { signal });
  }
  yield { isLast: true };
}

/** Does `work` now, and again `pauseMs` after each time, until the signal aborts. `what` follows "could not". */
export function repeat(
  pauseMs: number,
  signal: AbortSignal,
  logger: Logger,
  what: string,
  work: () => Promise<void>,
): void {
  const loop = async (): Promise<void> => {
    while (!signal.aborted) {
      await work().catch((caught: unknown) => signal.aborted || logger.warn({ err: caught }, `could not ${what}`));
      await sleep(pauseMs, undefined, { signal }).catch(() => {});
    }
  };
  void loop();
}
