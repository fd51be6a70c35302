import { expect, it } from "vitest";
import { storedNodes } from "../assess/context.ts";
import { isForeign, nodesOfFailedRevisions } from "./plan-store.ts";

const named = (...names) => names.map((name) => ({ name }));

it("remembers a node that one failed run added and the next failed to remove", async () => {
  const plans = [[], ["cp"], ["cp", "w", "undone"], ["cp"]].map((names) => ({ spec: { nodes: named(...names) } }));
  const record = { settled: 1, head: 3, revisions: [1, 2, 3].map((number) => ({ number })), nodes: named("cp", "w") };
  const ofFailedRevisions = await nodesOfFailedRevisions(record, async (number) => plans[number]);
  const known = storedNodes({ plan: plans[3], settled: plans[1], ofFailedRevisions }, named("cp"));
  expect(known.filter(([, nodes]) => nodes.length > 0)).toEqual([[plans[2], named("w")]]);
});

it("knows a revision from elsewhere when it has since made a higher one, and not one that it has dropped", () => {
  const record = (...numbers) => ({ name: "p", revisions: numbers.map((number) => ({ number, run: "ours" })) });
  const second = { plan: "p", revision: 2, origin: "theirs" };
  expect(isForeign(record(1, 3), second)).toBe(true);
  expect(isForeign(record(1, ...Array.from({ length: 20 }, (_, index) => index + 3)), second)).toBe(false);
});
