import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { Swarm } from "./swarm.ts";

const NODES = Array.from({ length: 20 }, (_, index) => index);
const takes = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

async function spread({ direct = () => takes(10), peer = () => takes(10).then(() => true) } = {}) {
  const swarm = new Swarm({ headStartMs: 100, stallMs: 1000 });
  const [seeded, done] = [[], []];
  const couriers = { fromCoordinator: (to) => seeded.push(to) && direct(to), fromPeer: peer };
  for (const node of NODES)
    swarm.deliver(node, couriers).then(
      () => done.push(node),
      () => {},
    );
  await vi.advanceTimersByTimeAsync(5000);
  return { seeded, done };
}

it("sends two copies, and has the nodes pass on the rest", async () => {
  const { seeded, done } = await spread();
  expect([seeded.length, done.length]).toEqual([2, 20]);
});

it.each([
  ["when the first has arrived", 10, 10],
  ["beside a first that is slow", 900, 100],
])("starts the second copy %s", async (_, firstMs, secondAt) => {
  const [began, starts] = [Date.now(), []];
  await spread({ direct: (to) => starts.push(Date.now() - began) && takes(to === 0 ? firstMs : 10) });
  expect(starts).toEqual([0, secondAt]);
});

it("goes round a holder that dies", async () => {
  const { seeded, done } = await spread({ peer: (holder) => takes(10).then(() => holder !== 0) });
  expect(done).toHaveLength(20);
  expect(seeded.length).toBeLessThanOrEqual(3);
});

it("is not held up by seeds that hang or fail", async () => {
  const direct = (to) => (to < 2 ? new Promise(() => {}) : to === 2 ? Promise.reject(new Error("dead")) : takes(10));
  expect((await spread({ direct })).done).toHaveLength(17);
});

it("sends every copy itself where nodes cannot reach each other", async () => {
  let tries = 0;
  const { seeded, done } = await spread({ peer: () => takes(10).then(() => ++tries < 0) });
  expect([seeded.length, done.length]).toEqual([20, 20]);
  expect(tries).toBeLessThan(10);
});

it("serves a node that reaches no peer itself", async () => {
  const { seeded, done } = await spread({ peer: (_, to) => takes(10).then(() => to !== 19) });
  expect([seeded, done.length]).toEqual([[0, 3, 19], 20]);
});
