import { appendFileSync, cpSync, readdirSync, rmSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { digestOf } from "../../shared/blobs/digest.ts";
import { blockStep, fileStep, releaseStep, revertStep } from "../../test/agent/agents.ts";
import { openEngine, put, snapshot, textAt } from "../../test/agent/engine.ts";
import { fixturePath, releasesOf } from "../../test/support/fixtures.ts";
import { tempDir } from "../../test/support/temp-dir.ts";
import { createHost } from "../host/local-host.ts";
import { Journal } from "./journal.ts";
import { pruneBlobs } from "./store.ts";

const FIRST = "/var/lib/kkctl/journal/00000001.jsonl";
const LEDGER = "/var/lib/kkctl/ledger.json";

async function withOneTask() {
  const root = tempDir();
  const agent = await openEngine(root);
  await agent.apply([fileStep("/a", "1")], { id: "first" });
  return { root, agent };
}

async function fill(journal, segments, run) {
  for (let segment = 0; segment < segments; segment += 1) {
    for (let n = 0; n < 100; n += 1) journal.add(`${run}-${segment}-${n}`, { type: "begin", run, at: "" });
    await journal.sync();
    await journal.compact();
  }
}

it.each(['[{"task":"x","ty', '\0\0\0"}]\n'])("drops a last line that a power cut tore: %j", async (tail) => {
  const { root } = await withOneTask();
  appendFileSync(join(root, FIRST), tail);
  await (await openEngine(root)).apply([fileStep("/b", "1")], { id: "second" });
  await (await openEngine(root)).apply([revertStep("first", "second")]);
  expect(snapshot(root)).toEqual({});
});

it("refuses damage anywhere else, without quoting it", async () => {
  const { root } = await withOneTask();
  put(root, FIRST, textAt(root, FIRST).replace("[{", "[secret{"));
  await expect(openEngine(root)).rejects.toMatchObject({
    code: "state-unreadable",
    message: `${FIRST} is damaged or missing`,
  });
});

it.each([FIRST, LEDGER])("refuses a newer format in %s", async (path) => {
  const root = tempDir();
  put(root, path, '{"format":2}\n');
  await expect(openEngine(root)).rejects.toThrow(`${path} has format 2, and this agent reads only up to 1`);
});

it("keeps all of the newest run, then prunes to a few segments and loses nothing of the ledger", async () => {
  const { root, agent } = await withOneTask();
  const segments = () => readdirSync(join(root, "var/lib/kkctl/journal")).length;
  await fill(agent.journal, 7, "long");
  expect(segments()).toBe(7);
  await fill(agent.journal, 1, "next");
  expect(segments()).toBe(4);

  const restarted = await openEngine(root);
  expect((await restarted.run([revertStep("first")])).failure.code).toBe("cannot-revert");
  await restarted.apply([releaseStep(fileStep("/a", ""))]);
  expect(snapshot(root)).toEqual({});

  rmSync(join(root, LEDGER));
  await expect(Journal.open(createHost(root))).rejects.toThrow("ledger.json is damaged or missing");
});

it("does not keep a run for ever because only tasks without one follow it", async () => {
  const { root, agent } = await withOneTask();
  await fill(agent.journal, 1, "last");
  await fill(agent.journal, 6, "");
  expect(readdirSync(join(root, "var/lib/kkctl/journal"))).toHaveLength(4);
});

it("prunes old blobs, but not fresh ones nor the originals in the ledger", async () => {
  const { root, agent } = await withOneTask();
  const original = "x".repeat(20_000);
  put(root, "/large", original);
  await agent.apply([fileStep("/large", "1")]);
  const digests = [digestOf(original), (await agent.blob("old")).digest, (await agent.blob("fresh")).digest];
  for (const digest of digests.slice(0, 2)) utimesSync(agent.blobs.path(digest), 0, 0);
  await pruneBlobs({ host: createHost(root), blobs: agent.blobs }, agent.ledger);
  expect(await agent.blobs.missing(digests)).toEqual([digests[1]]);
});

it("keeps nothing of a plan that the node has left, but for the last result and the epoch", async () => {
  const root = tempDir();
  const agent = await openEngine(root);
  const steps = [fileStep("/small", "hush", { sensitive: true }), fileStep("/large", await agent.blob("hush, too"))];
  await agent.apply(steps, { id: "first", membership: { plan: "p" } });
  const leaving = [steps.map(releaseStep), { id: "clean", epoch: 7n, membership: {} }];
  const changes = await agent.apply(...leaving);

  const state = readdirSync(join(root, "var"), { recursive: true, withFileTypes: true }).filter((one) => one.isFile());
  const text = state.map(({ parentPath, name }) => textAt(parentPath, name)).join();
  expect(text).not.toMatch(new RegExp(`hush|${btoa("hush")}`));
  const restarted = await openEngine(root);
  expect([restarted.ledger.epoch, await restarted.apply(...leaving)]).toEqual([7n, changes]);
  expect((await restarted.run([revertStep("first")])).failure.code).toBe("cannot-revert");
  expect(await restarted.apply([steps[0]])).toEqual(["create /small"]);
});

// Later releases must pass these against each fixture as it is.
describe.each(releasesOf("agent"))("the data in %s", (release) => {
  async function open() {
    const root = tempDir();
    cpSync(fixturePath(release), root, { recursive: true });
    return { root, agent: await openEngine(root) };
  }

  it("gives its epoch, membership, ledger and results", async () => {
    const { agent } = await open();
    expect(agent.ledger).toMatchObject({ epoch: 3n, membership: { plan: "prod", node: "n1", revision: 2 } });
    expect(agent.ledger.entries().map(({ id }) => id)).toEqual([
      "file:/etc/motd",
      "block:/etc/hosts#kkctl",
      "file:/etc/app/app.conf",
    ]);
    expect(await agent.apply([], { id: "run-1/host" })).toHaveLength(3);
  });

  it("can be reverted and released", async () => {
    const { root, agent } = await open();
    await agent.apply([revertStep("run-2/host")]);
    expect([textAt(root, "/etc/motd"), agent.ledger.membership.revision]).toEqual(["revision 1\n", 1]);
    await agent.apply(
      [fileStep("/etc/motd", ""), blockStep("/etc/hosts", ""), fileStep("/etc/app/app.conf", "")].map(releaseStep),
    );
    expect(readdirSync(join(root, "etc"))).toEqual(["hosts", "motd"]);
    expect([textAt(root, "/etc/motd"), textAt(root, "/etc/hosts")]).toEqual(["original\n", "127.0.0.1 localhost\n"]);
  });
});
