import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { openStore } from "../../coordinator/store/store.ts";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { AgentState, RunState, TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { silentLogger } from "../../shared/log.ts";
import { createAuthority } from "../../shared/tls/issue.ts";
import { connectAgent, enrolFolder } from "../agent/agents.ts";
import { startLink } from "../coordinator/link.ts";
import { enrol, FILE, planInput, startSite } from "../coordinator/site.ts";
import { eventually, tempDir } from "../support/index.ts";

const ONE_BY_ONE = { rollout: { canary: 1, batch: 1 } };
const targets = (nodes) => nodes.map(({ revision, targetRevision }) => `${revision}/${targetRevision}`);

let site;
let coordinator;
let admin;
async function restart(options = {}) {
  await coordinator?.close();
  coordinator = await site.coordinator(options);
  admin = coordinator.admin;
}
beforeAll(async () => {
  site = await startSite();
  await restart();
});
afterAll(() => site?.stop());

/** A rollout of "two" over "one", caught with n2 changed and its answer held up. */
async function midRun(name, spec = ONE_BY_ONE) {
  const fleet = await site.fleet(admin, name, 3);
  const link = await startLink(fleet.nodes[1]);
  onTestFinished(link.close);
  const of = [fleet.nodes[0], link, fleet.nodes[2]];
  await admin.apply(fleet.plan("one", {}, { of }));
  link.holdWhen(() => link.read() === "two");
  const plan = fleet.plan("two", spec, { of });
  const id = await admin.start("apply", { plan });
  await eventually(() => expect(link.read()).toBe("two"));
  return { fleet, link, plan, id };
}

test("a second run is told whose run is in the way, and a cancelled one starts no further task", async () => {
  const { fleet, link, plan, id } = await midRun("busy");
  expect(coordinator.idleMs()).toBe(0);
  await expect(admin.apply(plan)).rejects.toMatchObject({
    code: "run-in-progress",
    message: expect.stringMatching(`run ${id} .* ann@desk`),
  });
  await admin.cancelRun({ id });
  link.release();
  expect(await admin.follow(id)).toMatchObject({ state: "CANCELLED", problems: [{ code: "cancelled" }] });
  expect(fleet.contents()).toEqual(["two", "two", "one"]);
  expect(targets(await admin.nodes("busy"))).toEqual(["2/2", "2/2", "1/1"]);
  await expect(admin.cancelRun({ id })).rejects.toThrow("has ended already");

  expect(await admin.apply(plan)).toMatchObject({ state: "SUCCEEDED", revision: 2, changedNodes: 1 });
  await eventually(() => expect(coordinator.idleMs()).toBeGreaterThan(0));
});

test("a slow node holds up no other in its wave, and a dropped connection attaches to the task again", async () => {
  const { fleet, link, id } = await midRun("slow", { rollout: { canary: 0, batch: "100%" } });
  await eventually(async () => {
    const states = (await admin.getRun({ id })).tasks.map(({ state }) => TaskState[state]);
    expect(states).toEqual(["SUCCEEDED", "RUNNING", "SUCCEEDED"]);
  });
  link.cut();
  link.release();
  expect(await admin.follow(id)).toMatchObject({ state: "SUCCEEDED", changedNodes: 3 });
  expect([fleet.contents(), link.connections()]).toEqual([["two", "two", "two"], 2]);
});

test("a restarted coordinator carries on the run under a higher epoch", async () => {
  const { fleet, link, id } = await midRun("restarted");
  await restart({ timing: { reattachMs: 500 } });
  link.release();
  expect(await admin.follow(id)).toMatchObject({ state: "SUCCEEDED", changedNodes: 3 });
  expect(fleet.contents()).toEqual(["two", "two", "two"]);
  const [before, , after] = (await admin.nodes("restarted")).map(({ facts }) => facts.epoch);
  expect(after).toBeGreaterThan(before);
});

test("a node that stays away fails the run by name and address, and is reported as not reverted", async () => {
  const { fleet, link, id } = await midRun("gone");
  link.close();
  const run = await admin.follow(id);
  expect(run).toMatchObject({ state: "FAILED", behind: ["n2"] });
  expect(run.problems.map(({ message }) => message)).toEqual([
    `the coordinator cannot reach the agent of n2 at 127.0.0.1:${link.port}: connection refused`,
    expect.stringContaining("the change was not reverted"),
  ]);
  expect(fleet.contents()).toEqual(["one", "two", "one"]);
});

test("a run whose work JetStream has lost ends as failed, and does not hold its plan", async () => {
  const { fleet, link, plan, id } = await midRun("lost");
  await coordinator.close();
  link.release();
  const store = await openStore(site.nats.options, site.stateKey, silentLogger());
  for await (const { entries } of store.runs.read(id, 0)) {
    for (const { kind } of entries) if (kind.value.work) await store.large.remove(kind.value.work);
  }
  await store.close();
  await restart();
  await eventually(async () => {
    const [run] = (await admin.listRuns({ plan: "lost" })).runs;
    expect(run).toMatchObject({ state: RunState.FAILED, problems: [{ code: "state-unreadable" }] });
  });
  expect(await admin.apply(plan)).toMatchObject({ state: "SUCCEEDED" });
  expect(fleet.contents()).toEqual(["two", "two", "two"]);
});

test("the epoch goes above one that an agent has seen, before a run and during it", async () => {
  const { fleet, link, plan, id } = await midRun("fenced");
  const raise = async (node, epoch) => {
    const agent = connectAgent(node.port, await site.credentialsOf("coordinator"));
    await agent.run([], { epoch }).finally(agent.close);
  };
  await raise(fleet.nodes[2], 50n);
  link.release();
  expect(await admin.follow(id)).toMatchObject({ state: "SUCCEEDED", changedNodes: 3 });

  await raise(fleet.nodes[2], 900n);
  await admin.apply({ ...plan, document: plan.document.replace('"two"', '"three"') });
  expect((await admin.nodes("fenced")).map(({ facts }) => facts.epoch)).toEqual([901n, 901n, 901n]);
});

test("a plan whose checks fail is not stored, and a skipped node is behind with its last sighting", async () => {
  const fleet = await site.fleet(admin, "down", 2);
  await fleet.nodes[1].stop();
  expect(await admin.apply(fleet.plan("one"))).toMatchObject({
    state: "FAILED",
    revision: 0,
    problems: [{ nodes: ["n2"] }],
  });
  await expect(admin.nodes("down")).rejects.toMatchObject({ code: "not-found" });

  await fleet.nodes[1].start();
  expect(await admin.apply(fleet.plan("other"))).toMatchObject({ state: "SUCCEEDED", revision: 1 });
  const [, seen] = await admin.nodes("down");
  await fleet.nodes[1].stop();
  await restart();
  const [, missing] = await admin.nodes("down");
  expect(missing).toMatchObject({ reachable: false, lastSeenUnixMs: seen.lastSeenUnixMs, facts: seen.facts });

  expect(await admin.apply(fleet.plan("two"), { skipUnreachable: true })).toMatchObject({
    state: "SUCCEEDED",
    behind: ["n2"],
  });
  expect(targets(await admin.nodes("down"))).toEqual(["2/2", "1/2"]);
});

test("Reach tells ready, absent, foreign, replaced and another node's agents apart", async () => {
  const { nodes } = await site.fleet(admin, "reach", 6);
  const [ready, absent, foreign, replaced, left, right] = nodes;
  await Promise.all([absent.stop(), foreign.stop()]);
  foreign.root = tempDir("foreign");
  await enrolFolder(foreign.root, await createAuthority("someone else"));
  await foreign.start();
  await enrol(admin, "reach", replaced.name, tempDir("successor"));
  const ports = [ready, absent, foreign, replaced, right, left].map(({ port }) => port);
  const planned = nodes.map(({ name }, index) => ({ name, address: "127.0.0.1", agentPort: ports[index] }));

  const reply = await admin.reach({ plan: planInput("reach", { nodes: planned }) });
  expect(reply.nodes.map(({ state, problem }) => [AgentState[state], problem?.message])).toEqual([
    ["READY", undefined],
    ["ABSENT", expect.stringContaining("connection refused")],
    ["FOREIGN", expect.stringContaining('"someone else"')],
    ["FOREIGN", expect.stringContaining("revoked or replaced")],
    ["OTHER_NODE", expect.stringContaining("is node n6 of plan reach")],
    ["OTHER_NODE", expect.stringContaining("is node n5 of plan reach")],
  ]);
});

test("a node belongs to one plan until a reset, and then serves any", async () => {
  const fleet = await site.fleet(admin, "first", 2);
  await admin.apply(fleet.plan("one"));
  const renamed = fleet.nodes.map((node) => ({ ...node, name: `new-${node.name}` }));
  const second = fleet.plan("two", {}, { as: "second", of: renamed });
  expect((await admin.apply(second)).problems[0].message).toContain("is node n1 of plan first");

  expect(await admin.run("reset", { plan: "first" })).toMatchObject({ state: "SUCCEEDED" });
  expect(fleet.contents()).toEqual([undefined, undefined]);
  await expect(admin.nodes("first")).rejects.toMatchObject({ code: "not-found" });

  expect(await admin.apply(second)).toMatchObject({ state: "SUCCEEDED", revision: 1 });
  expect((await admin.nodes("second")).map(({ name, reachable }) => [name, reachable])).toEqual([
    ["new-n1", true],
    ["new-n2", true],
  ]);
  expect((await admin.apply(fleet.plan("one"))).state).toBe("FAILED");
});

test("a coordinator that takes nodes over numbers its revisions on from theirs", async () => {
  const fleet = await site.fleet(admin, "heir", 1);
  for (const content of ["one", "two", "three"]) await admin.apply(fleet.plan(content));
  const other = await startSite();
  onTestFinished(other.stop);
  const heir = (await other.coordinator()).admin;
  const [node] = fleet.nodes;
  await node.stop();
  await enrol(heir, "heir", node.name, node.root);
  await node.start();
  expect(await heir.apply(fleet.plan("three"))).toMatchObject({ state: "SUCCEEDED", revision: 4, changedNodes: 0 });
  expect(targets(await heir.nodes("heir"))).toEqual(["4/4"]);
});

test("a file uploaded to one replica reaches the nodes after that replica has gone", async () => {
  const fleet = await site.fleet(admin, "blobs", 2);
  const leaving = await site.coordinator();
  const content = Buffer.alloc(2_000_000, "blob");
  const digest = digestOf(content);
  await leaving.admin.putArtifact(toChunks(digest, [content]));
  await eventually(async () => expect((await admin.findMissingArtifacts({ digests: [digest] })).digests).toEqual([]));
  await leaving.close();

  const plan = { ...fleet.plan("", { files: [{ path: FILE, source: "big" }] }), provided: { "files/0": { digest } } };
  // This one started too late to hear of the upload, so it fetches the file when a task needs it.
  const late = await site.coordinator();
  expect(await late.admin.apply(plan)).toMatchObject({ state: "SUCCEEDED", problems: [] });
  expect(fleet.contents().map((found) => digestOf(found))).toEqual([digest, digest]);
  await late.close();
});
