import { expect, it } from "vitest";
import { poll } from "./poll.ts";

async function attemptsOf(options) {
  const attempts = [];
  for await (const { isLast } of poll(options)) attempts.push(isLast);
  return attempts;
}

it("makes one attempt when it has no time", async () => {
  expect(await attemptsOf({ intervalMs: 1, timeoutMs: 0 })).toEqual([true]);
});

it("marks only its last attempt", async () => {
  const attempts = await attemptsOf({ intervalMs: 1, timeoutMs: 20 });
  expect(attempts.indexOf(true)).toBe(attempts.length - 1);
});

it("ends a pause when its signal aborts", async () => {
  await expect(attemptsOf({ intervalMs: 600_000, signal: AbortSignal.timeout(1) })).rejects.toMatchObject({
    name: "AbortError",
  });
});
