import { getEventListeners } from "node:events";
import { expect, it, vi } from "vitest";
import { onAbort } from "./abort.ts";

it("lets go of a signal that nobody waits for, and listens again when someone does", () => {
  const source = new AbortController();
  const signal = AbortSignal.any([source.signal]);
  const [early, late] = [vi.fn(), vi.fn()];
  const withdraw = onAbort(signal, early);
  withdraw();
  expect(getEventListeners(signal, "abort")).toEqual([]);

  onAbort(signal, late);
  withdraw();
  source.abort();
  expect([early.mock.calls.length, late.mock.calls.length]).toEqual([0, 1]);
});
