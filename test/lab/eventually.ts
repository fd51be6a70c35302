import { setTimeout as sleep } from "node:timers/promises";

/** Retries `check` until it neither throws nor returns false, and gives its value. Times are in milliseconds. */
export async function eventually<T>(
  check: () => T | Promise<T>,
  { timeout = 60_000, interval = 100 }: { timeout?: number; interval?: number } = {},
): Promise<T> {
  const deadline = Date.now() + timeout;
  for (;;) {
    try {
      const value = await check();
      if (value !== false) return value;
      throw new Error(`still false after ${timeout} ms: ${check}`);
    } catch (error) {
      if (Date.now() >= deadline) throw error;
    }
    await sleep(interval);
  }
}
