import fc from "fast-check";
import { expect, it } from "vitest";
import { rollout } from "../../plan/schema/rollout.ts";
import { failureBudget, splitIntoWaves } from "./rollout.ts";

const sizes = (count, fields) =>
  splitIntoWaves([...Array(count).keys()], rollout.parse(fields)).map(({ items }) => items.length);

it.each([
  [10, {}, [1, 3, 3, 3]],
  [10, { canary: 2, batch: 5 }, [2, 5, 3]],
  [10, { canary: 0, batch: "100%" }, [10]],
  [500, { canary: "1%", batch: "50%" }, [5, 250, 245]],
  [3, { batch: "1%" }, [1, 1, 1]],
  [1, { canary: 4 }, [1]],
  [0, {}, []],
])("splits %i nodes by %j", (count, fields, expected) => expect(sizes(count, fields)).toEqual(expected));

it("puts every node in exactly one wave, in order", () => {
  const amount = (min) =>
    fc.oneof(
      fc.integer({ min, max: 50 }),
      fc.integer({ min, max: 100 }).map((share) => `${share}%`),
    );
  const property = fc.property(fc.nat(200), amount(0), amount(1), (count, canary, batch) => {
    const nodes = [...Array(count).keys()];
    expect(splitIntoWaves(nodes, rollout.parse({ canary, batch })).flatMap(({ items }) => items)).toEqual(nodes);
  });
  fc.assert(property, { seed: 1 });
});

it("never allows more failures than the share that was written", () => {
  expect(failureBudget(rollout.parse({ maxFailures: "10%" }), 19)).toBe(1);
});
