import { create } from "@bufbuild/protobuf";
import { expect, it, vi } from "vitest";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { storedNodes } from "../assess/context.ts";
import { isForeign, nodesOfFailedRevisions, PlanStore } from "./plan-store.ts";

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

it("reads a revision once for all who ask at the same time, and again after a read that failed", async () => {
  const spec = { nodes: [{ name: "n1", address: "192.0.2.1" }] };
  const document = JSON.stringify({ apiVersion: "kkctl/v1", kind: "Plan", metadata: { name: "p" }, spec });
  const find = vi
    .fn()
    .mockRejectedValueOnce(new Error("down"))
    .mockResolvedValue(create(PlanInputSchema, { document }));
  const [plans, record] = [new PlanStore(undefined, { find }), { revisions: [{ number: 1, object: "o" }] }];
  await expect(plans.find(record, 1)).rejects.toThrow("down");
  const found = await Promise.all([1, 2, 3].map(() => plans.find(record, 1)));
  expect([found.map(({ plan }) => plan.name), find.mock.calls.length]).toEqual([["p", "p", "p"], 2]);
});
