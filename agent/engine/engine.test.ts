import { existsSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { blockStep, fileStep, releaseStep, revertStep, step } from "../../test/agent/agents.ts";
import { openEngine, put, snapshot, textAt } from "../../test/agent/engine.ts";
import { tempDir } from "../../test/support/temp-dir.ts";

/** An engine whose write of /slow waits until `proceed` is called. */
async function gated() {
  const root = tempDir();
  let proceed: () => void;
  let arrive: () => void;
  const gate = new Promise<void>((resolve) => (proceed = resolve));
  const reached = new Promise<void>((resolve) => (arrive = resolve));
  const agent = await openEngine(root, (real) => ({
    async write(path, ...rest) {
      if (path === "/slow") await Promise.all([arrive(), gate]);
      return real.write(path, ...rest);
    },
  }));
  return { root, agent, reached, proceed, steps: [fileStep("/slow", "1"), fileStep("/next", "1")] };
}

describe("a task", () => {
  it("waits for the one before it", async () => {
    const { root, agent, reached, proceed, steps } = await gated();
    const tasks = [agent.run(steps, { run: "first" }), agent.run([fileStep("/next", "2")])];
    await reached;
    expect([agent.engine.liveRun, existsSync(join(root, "next"))]).toEqual(["first", false]);
    proceed();
    await Promise.all(tasks);
    expect([agent.engine.liveRun, textAt(root, "/next")]).toEqual(["", "2"]);
  });

  it("is not run again when its id is repeated, even by a new process", async () => {
    const { root, agent, reached, proceed, steps } = await gated();
    const first = agent.run(steps, { id: "t" });
    await reached;
    const attached = agent.run(steps, { id: "t", epoch: 2n });
    proceed();
    const result = await first;
    expect([result.changes.length, await attached]).toEqual([2, result]);
    rmSync(join(root, "next"));
    expect(await (await openEngine(root)).run(steps, { id: "t" })).toEqual(result);
    expect(existsSync(join(root, "next"))).toBe(false);
  });

  it("stops at its next step for a higher epoch, and the new leader can resume it", async () => {
    const { root, agent, reached, proceed, steps } = await gated();
    const stale = agent.run(steps, { id: "t", epoch: 1n }).catch(({ code }) => code);
    await reached;
    const newer = agent.run([], { epoch: 2n });
    proceed();
    await newer;
    expect([await stale, Object.keys(snapshot(root))]).toEqual(["stale-epoch", ["/slow"]]);

    const restarted = await openEngine(root);
    expect(() => restarted.submit(steps, { id: "t", epoch: 1n })).toThrow("has since accepted 2");
    expect(await restarted.apply(steps, { id: "t", epoch: 2n })).toEqual(["create /slow", "create /next"]);
  });

  it("stops at a failure, and names the step and its place in the plan", async () => {
    const root = tempDir();
    mkdirSync(join(root, "folder"));
    const agent = await openEngine(root);
    const source = { file: "plan.yaml", line: 7, field: "spec.files[0]" };
    const steps = [fileStep("/a", "1"), fileStep("/folder", "1", {}, { source }), fileStep("/b", "1")];
    const { failure, changes } = await agent.run(steps, { membership: { plan: "p" } });
    expect(failure).toMatchObject({ code: "path-conflict", step: "file:/folder", source });
    expect([changes.length, existsSync(join(root, "b")), agent.ledger.membership]).toEqual([1, false, undefined]);
  });

  it("fails if the node still differs afterwards", async () => {
    const agent = await openEngine(tempDir(), (real) => ({
      write: (path, body, options) => real.write(path, path === "/a" ? "other" : body, options),
    }));
    expect((await agent.run([fileStep("/a", "1")])).failure.code).toBe("not-verified");
  });

  it("syncs the journal twice to change a file, and once to change nothing", async () => {
    let syncs = 0;
    const agent = await openEngine(tempDir(), (real) => ({ append: (...args) => ++syncs && real.append(...args) }));
    const count = async (text, epoch) => {
      syncs = 0;
      await agent.apply([fileStep("/a", text), fileStep("/b", "same")], { epoch, membership: { plan: "p" } });
      return syncs;
    };
    await count("1", 1n);
    expect([await count("2", 2n), await count("2", 3n)]).toEqual([2, 1]);
  });

  it("is refused by a confined agent if it would restart a unit", async () => {
    const agent = await openEngine(tempDir());
    expect((await agent.run([fileStep("/a", "1", {}, { restart: ["x"] })])).failure.code).toBe("host-unsupported");
  });
});

describe("inspecting", () => {
  it("changes nothing, and turns a step that throws into a problem", async () => {
    const root = tempDir();
    const agent = await openEngine(root);
    const before = snapshot(root, "/var");
    const found = await agent.inspect([fileStep("/a", "1"), step("swap", "swapOff", {}), fileStep("relative", "")]);
    expect(found.changes).toMatchObject([{ summary: "create /a" }]);
    expect(found.problems).toMatchObject([{ step: "swap" }, { step: "file:relative" }]);
    expect([snapshot(root), snapshot(root, "/var")]).toEqual([{}, before]);
  });

  it("says whether the ledger holds exactly these resources", async () => {
    const root = tempDir();
    const agent = await openEngine(root);
    const isCurrent = async (...steps) => (await agent.inspect(steps)).ledgerCurrent;
    put(root, "/a", "1");
    expect(await isCurrent(fileStep("/a", "1"))).toBe(false);
    await agent.apply([fileStep("/a", "1")]);
    expect(await isCurrent(fileStep("/a", "1", {}, { source: { line: 9 } }))).toBe(true);
    expect([await isCurrent(fileStep("/a", "1", { owner: "root" })), await isCurrent()]).toEqual([false, false]);
  });
});

describe("a revert", () => {
  const path = fc.constantFrom("/a", "/link", "/d/e/b", "/d/c", "/hosts");
  const text = fc.constantFrom("1\n", "2", "x".repeat(20_000));
  const resource = fc.oneof(
    fc.tuple(path, text, fc.constantFrom(0o600, 0o755)).map(([at, content, mode]) => fileStep(at, content, { mode })),
    fc.tuple(path, text).map(([at, content]) => blockStep(at, content)),
  );
  const anyStep = fc.oneof(
    { arbitrary: resource, weight: 4 },
    { arbitrary: resource.map(releaseStep), weight: 2 },
    fc.constant(fileStep("/a/fails", "")),
  );
  const task = fc.array(anyStep, { maxLength: 4 });

  it("brings back the files, ledger and membership from before any tasks, failed ones too", async () => {
    const property = fc.asyncProperty(task, fc.array(task, { minLength: 1, maxLength: 2 }), async (kept, undone) => {
      const root = tempDir();
      put(root, "/a", "theirs", 0o640);
      put(root, "/hosts", "127.0.0.1 localhost");
      symlinkSync("hosts", join(root, "link"));
      const agent = await openEngine(root);
      await agent.run(kept, { membership: { plan: "p", revision: 1 } });
      const stateOf = ({ ledger }) => JSON.parse(JSON.stringify([snapshot(root), ledger.toStored()]));
      const before = stateOf(agent);
      for (const [id, steps] of undone.entries())
        await agent.run(steps, { id: `t${id}`, membership: { plan: id ? "" : "q" } });
      await (await openEngine(root)).apply([revertStep("t0", "t1")]);
      expect(stateOf(await openEngine(root))).toEqual(before);
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });

  it("does nothing for a task that never came or is undone already", async () => {
    const root = tempDir();
    const agent = await openEngine(root);
    await agent.apply([fileStep("/a", "1")], { id: "t" });
    expect(await agent.apply([revertStep("t", "unknown")])).toEqual(["revert 1 change"]);
    await agent.apply([fileStep("/a", "2")]);
    expect([await agent.apply([revertStep("t")]), textAt(root, "/a")]).toEqual([[], "2"]);
  });

  it("puts back what it can when a copy has been pruned, and says which", async () => {
    const root = tempDir();
    put(root, "/large", "x".repeat(20_000));
    const agent = await openEngine(root);
    await agent.apply([fileStep("/small", "1"), fileStep("/large", "1")], { id: "t" });
    await agent.blobs.prune();
    expect((await agent.run([revertStep("t")])).failure).toMatchObject({
      code: "cannot-revert",
      message: expect.stringContaining("/large"),
    });
    expect(Object.keys(snapshot(root))).toEqual(["/large"]);
  });
});
