import { writeFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { CoordinatorService } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { startSite } from "../coordinator/site.ts";

const READS = ["watchRun", "listRuns", "getRun", "getStatus", "watchStatus"];

let site;
let coordinator;
let fleet;
beforeAll(async () => {
  site = await startSite();
  coordinator = await site.coordinator();
  fleet = await site.fleet(coordinator.admin, "prod", 2);
  await coordinator.admin.apply(fleet.plan("the-content\n"));
});
afterAll(() => site?.stop());

/** The methods, of all that the service has, that do not refuse this caller. */
async function allowedFor(role) {
  const client = await coordinator.as(role);
  const allowed = [];
  for (const { localName, methodKind } of CoordinatorService.methods) {
    const reply = client[localName](methodKind === "client_streaming" ? [] : {});
    const replies = methodKind === "server_streaming" ? reply[Symbol.asyncIterator]() : undefined;
    const outcome = await (replies?.next() ?? reply).catch((error) => error);
    await replies?.return();
    if (outcome.code !== "not-allowed") allowed.push(localName);
  }
  return allowed;
}

test("a viewer can only read, and a node or a replica cannot call the operator's API at all", async () => {
  expect(await allowedFor("viewer")).toEqual(expect.arrayContaining(READS));
  expect((await allowedFor("viewer")).filter((name) => !READS.includes(name))).toEqual([]);
  expect(await allowedFor("node")).toEqual([]);
  expect(await allowedFor("coordinator")).toEqual([]);
});

test("a viewer gets paths and states, and none of the content and error text that an admin gets", async () => {
  const { id, problems } = await coordinator.admin.apply(fleet.failingOn("n2", "other-content\n"));
  writeFileSync(fleet.nodes[0].path(), "edited-content\n");
  const allSeenBy = async (client) => {
    const updates = client.watchStatus({})[Symbol.asyncIterator]();
    const seen = [
      await client.follow(id),
      await client.getRun({ id }),
      await client.listRuns({}),
      await client.getStatus({}),
      await updates.next(),
    ];
    await updates.return();
    return JSON.stringify(seen, (_, value) => (typeof value === "bigint" ? 0 : value));
  };
  const [byAdmin, byViewer] = [await allSeenBy(coordinator.admin), await allSeenBy(await coordinator.as("viewer"))];
  for (const hidden of ["the-content", "edited-content", JSON.stringify(problems[0].message)]) {
    expect(byAdmin).toContain(hidden);
    expect(byViewer).not.toContain(hidden);
  }
  for (const shown of ["/etc/site.conf", "ROLLED_BACK", problems[0].code]) expect(byViewer).toContain(shown);
});

test.each([
  ["getRun", { id: "no.such.*" }],
  ["getStatus", { plan: "no such >" }],
  ["getStatus", { node: "n9" }],
  ["startRun", { operation: { case: "reset", value: { plan: "other" } } }],
])("%s of something unknown says so", async (method, request) => {
  await expect(coordinator.admin[method](request)).rejects.toMatchObject({ code: "not-found" });
});
