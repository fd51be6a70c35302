import { afterAll, beforeAll, expect, test } from "vitest";
import { startSite } from "../coordinator/site.ts";

let site;
let admin;
beforeAll(async () => {
  site = await startSite();
  ({ admin } = await site.coordinator());
});
afterAll(() => site?.stop());

const start = async (plan, fields) =>
  (await admin.startRun({ ...fields, operation: { case: "apply", value: { plan } } })).run.id;

test("a request that is repeated, at once or after another run, starts one run", async () => {
  const fleet = await site.fleet(admin, "repeated", 1);
  const ids = await Promise.all([1, 2, 3].map(() => start(fleet.plan("one"), { requestId: "r1" })));
  await admin.follow(ids[0]);
  await admin.follow(await start(fleet.plan("two"), { requestId: "r2" }));
  ids.push(await start(fleet.plan("one"), { requestId: "r1" }));
  expect(new Set(ids).size).toBe(1);
  expect([(await admin.listRuns({ plan: "repeated" })).runs.length, fleet.nodes[0].read()]).toEqual([2, "two"]);
});

test("a run that expects another revision changes nothing, and passes once its caller has read the plan again", async () => {
  const fleet = await site.fleet(admin, "expected", 1);
  const apply = async (content, expectedRevision) =>
    admin.follow(await start(fleet.plan(content), { expectedRevision }));
  expect(await apply("one", 0)).toMatchObject({ state: "SUCCEEDED" });
  expect(await apply("stale", 0)).toMatchObject({ state: "FAILED", problems: [{ code: "revision-moved" }] });
  expect(fleet.nodes[0].read()).toBe("one");
  const { revision } = await admin.getPlan({ plan: "expected" });
  expect(await apply("two", revision)).toMatchObject({ state: "SUCCEEDED", revision: 2 });
});

test("a stored plan comes back as it was sent, and applies again as the same revision", async () => {
  const fleet = await site.fleet(admin, "stored", 1);
  for (const content of ["one", "two"]) await admin.apply(fleet.plan(content));
  const [first, current] = await Promise.all([1, 0].map((revision) => admin.getPlan({ plan: "stored", revision })));
  expect(first).toMatchObject({ revision: 1, plan: { document: fleet.plan("one").document } });
  expect(await admin.apply(current.plan)).toMatchObject({ state: "SUCCEEDED", revision: 2, changedNodes: 0 });
  await expect(admin.getPlan({ plan: "stored", revision: 9 })).rejects.toThrow("has no revision 9");
});

test("a reset that is repeated gives its run, though the plan is gone", async () => {
  const fleet = await site.fleet(admin, "gone", 1);
  await admin.apply(fleet.plan("one"));
  const reset = async () =>
    (await admin.startRun({ requestId: "r", operation: { case: "reset", value: { plan: "gone" } } })).run.id;
  const { id, state } = await admin.follow(await reset());
  expect([state, await reset()]).toEqual(["SUCCEEDED", id]);
});
