import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { createPace } from "./throttle.ts";

test("admits so many to a turn, in order, and starts again after a pause", async () => {
  const pace = createPace(2);
  const admitted = [];
  for (const caller of [1, 2, 3, 4, 5]) void pace().then(() => admitted.push(caller));
  await nextTurn();
  expect(admitted).toEqual([1, 2]);
  await nextTurn();
  expect(admitted).toEqual([1, 2, 3, 4]);
  await pace();
  expect(admitted).toEqual([1, 2, 3, 4, 5]);
  await expect(pace()).resolves.toBeUndefined();
});
