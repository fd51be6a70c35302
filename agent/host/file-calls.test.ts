import { expect, it, onTestFinished, vi } from "vitest";
import { FileCalls } from "./file-calls.ts";

const THREADS = Number(process.env.UV_THREADPOOL_SIZE) || 4;

it("never gives every thread to calls that one reading of the mount table took for safe", async () => {
  const calls = new FileCalls("/");
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  onTestFinished(() => vi.useRealTimers());
  await calls.run(async () => {});

  const waiting = [];
  const slow = () => new Promise((resolve) => waiting.push(resolve));
  const results = Array.from({ length: 2 * THREADS }, () => calls.run(slow));
  await vi.advanceTimersByTimeAsync(1);
  expect(waiting.length).toBeGreaterThan(0);
  expect(waiting.length).toBeLessThan(THREADS);

  // A newer table still has them on the node's own disk, so they are only slow, and hold no other call up.
  while (waiting.length < results.length) await vi.advanceTimersByTimeAsync(100);
  for (const resolve of waiting) resolve("done");
  expect(await Promise.all(results)).toEqual(results.map(() => "done"));
});
