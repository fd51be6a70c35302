import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "../shared/log.ts";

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
