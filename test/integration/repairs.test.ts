import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { RunState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { FILE, startSite } from "../coordinator/site.ts";
import { eventually } from "../support/index.ts";

const OBSERVE_MS = 1_000;

describe.concurrent("a standing coordinator", () => {
  let site;
  let admin;
  beforeAll(async () => {
    site = await startSite();
    ({ admin } = await site.coordinator({ standing: true, timing: { observeMs: OBSERVE_MS } }));
  });
  afterAll(() => site?.stop());

  const automaticRuns = async (plan) =>
    (await admin.listRuns({ plan })).runs.filter(({ operation }) => operation !== "apply").reverse();

  test("shows a hand edit to a watcher, with the difference, and leaves it unless the plan says repair", async () => {
    const fleet = await site.fleet(admin, "report", 2);
    await admin.apply(fleet.plan("one\n"));
    const updates = admin.watchStatus({ plan: "report" })[Symbol.asyncIterator]();
    expect((await updates.next()).value.nodes.map(({ name, drift }) => [name, drift])).toEqual([
      ["n1", []],
      ["n2", []],
    ]);
    writeFileSync(fleet.nodes[1].path(), "edited\n");
    expect((await updates.next()).value.nodes).toMatchObject([
      { name: "n2", drift: [{ diff: expect.stringContaining("edited") }] },
    ]);
    await sleep(2 * OBSERVE_MS);
    expect([fleet.contents(), await automaticRuns("report")]).toEqual([["one\n", "edited\n"], []]);

    await admin.run("reset", { plan: "report" });
    let gone = [];
    while (gone.length === 0) ({ gone } = (await updates.next()).value);
    expect(gone.map(({ name }) => name)).toEqual(["n1", "n2"]);
    await updates.return();
  });

  test("brings a skipped node to its target when it returns", async () => {
    const fleet = await site.fleet(admin, "behind", 2);
    await admin.apply(fleet.plan("one"));
    await fleet.nodes[1].stop();
    await admin.apply(fleet.plan("two"), { skipUnreachable: true });
    await fleet.nodes[1].start();
    await eventually(async () =>
      expect((await admin.nodes("behind"))[1]).toMatchObject({ revision: 2, targetRevision: 2 }),
    );
    expect(fleet.contents()).toEqual(["two", "two"]);
    expect(await automaticRuns("behind")).toMatchObject([{ operation: "catch-up", revision: 2 }]);
  });

  test("after a halted rollout, neither repair nor catch-up spreads the bad revision", async () => {
    const spec = { drift: "repair", rollout: { canary: 1, batch: 1, onFailure: "halt" } };
    const fleet = await site.fleet(admin, "halted", 4);
    const [passed, , waiting, away] = fleet.nodes;
    await admin.apply(fleet.plan("old", spec));
    await away.stop();
    await admin.apply(fleet.plan("good", spec), { skipUnreachable: true });
    const halted = await admin.apply(fleet.failingOn("n2", "bad", spec), { skipUnreachable: true });
    expect(halted).toMatchObject({ state: "FAILED", revision: 3 });
    expect(fleet.contents()).toEqual(["bad", "bad", "good", "old"]);

    for (const node of [passed, waiting]) writeFileSync(node.path(), "edited");
    await away.start();
    await eventually(() => expect([passed, waiting, away].map((node) => node.read())).toEqual(["bad", "good", "good"]));
    expect((await admin.nodes("halted")).map(({ targetRevision }) => targetRevision)).toEqual([3, 2, 2, 2]);
  });

  test("waits longer after each repair that fails, and still repairs the other nodes", async () => {
    const fleet = await site.fleet(admin, "stubborn", 2);
    const [broken, edited] = fleet.nodes;
    await admin.apply(fleet.plan("zero"));
    await broken.stop();
    await admin.apply(fleet.plan("one", { drift: "repair" }), { skipUnreachable: true });
    rmSync(broken.path(FILE));
    mkdirSync(broken.path(FILE));
    await broken.start();
    await eventually(async () => expect((await automaticRuns("stubborn")).length).toBeGreaterThan(3), {
      timeout: 60_000,
    });
    const [, , third, fourth] = await automaticRuns("stubborn");
    expect(third.state).toBe(RunState.FAILED);
    expect(Number(fourth.startedUnixMs - third.startedUnixMs)).toBeGreaterThanOrEqual(4 * OBSERVE_MS);

    writeFileSync(edited.path(), "edited");
    await eventually(() => expect(edited.read()).toBe("one"));
  });
});
