import { expect, onTestFinished, test, vi } from "vitest";
import { createGate } from "./throttle.ts";

test("gives a place to the next when work ends, fails, leaves or has held it for too long", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const gate = createGate(1, 1000);
  const started = [];
  const results = Array.from({ length: 5 }, () =>
    gate((leave) => new Promise((resolve, reject) => started.push({ resolve, reject, leave }))).catch(String),
  );
  const startedAfter = async (ms) => (await vi.advanceTimersByTimeAsync(ms)) && started.length;
  expect(await startedAfter(1)).toBe(1);
  started[0].resolve("done");
  expect(await startedAfter(1)).toBe(2);
  started[1].reject("failed");
  expect(await startedAfter(1)).toBe(3);
  started[2].leave();
  expect([await startedAfter(1), await startedAfter(990), await startedAfter(10)]).toEqual([4, 4, 5]);
  for (const { resolve } of started) resolve("late");
  expect(await Promise.all(results)).toEqual(["done", "failed", "late", "late", "late"]);
});
