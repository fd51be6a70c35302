import { afterAll, beforeAll, expect, it } from "vitest";
import { fileStep } from "../../test/agent/agents.ts";
import { openEngine, snapshot } from "../../test/agent/engine.ts";
import { eventually } from "../../test/lab/eventually.ts";
import { tempDir } from "../../test/support/temp-dir.ts";
import { file } from "../resources/file/index.ts";

// Only images run side by side, and they need a container runtime. The engine treats any kind alike.
beforeAll(() => void Object.assign(file, { sideBySide: true }));
afterAll(() => void Object.assign(file, { sideBySide: false }));

const PATHS = ["/1", "/2", "/3", "/4", "/5", "/6"];
const STEPS = PATHS.map((path) => fileStep(path, "x"));
const written = (root) => Object.keys(snapshot(root));

/** An engine whose writes of these paths wait until they are let through or failed. */
async function holding(root, paths) {
  const held = new Map();
  const agent = await openEngine(root, (real) => ({
    async write(path, ...rest) {
      if (paths.includes(path)) await new Promise((resolve, reject) => held.set(path, { resolve, reject }));
      return real.write(path, ...rest);
    },
  }));
  return { agent, held };
}

it("goes on past a slow step, and reports the changes in the task's order", async () => {
  const root = tempDir();
  const { agent, held } = await holding(root, ["/1"]);
  const applied = agent.apply(STEPS);
  await eventually(() => expect(written(root)).toEqual(PATHS.slice(1)));
  held.get("/1").resolve();
  expect(await applied).toEqual(PATHS.map((path) => `create ${path}`));
});

it("names the step that failed, lets those under way finish, and starts no other", async () => {
  const root = tempDir();
  const { agent, held } = await holding(root, PATHS);
  const result = agent.run(STEPS);
  await eventually(() => expect(held.size).toBe(4));
  held.get("/3").reject(new Error("broken"));
  for (const path of ["/1", "/2", "/4"]) held.get(path).resolve();
  expect((await result).failure).toMatchObject({ step: "file:/3" });
  expect(written(root)).toEqual(["/1", "/2", "/4"]);
});

it("resumes with a step that later ones had overtaken when the agent died", async () => {
  const root = tempDir();
  const { agent } = await holding(root, ["/2"]);
  void agent.run(STEPS, { id: "t" });
  await eventually(() => expect(agent.ledger.entries().filter(({ verified }) => verified)).toHaveLength(5));
  await agent.journal.sync();
  expect(await (await openEngine(root)).apply(STEPS, { id: "t" })).toEqual(PATHS.map((path) => `create ${path}`));
  expect(written(root)).toEqual(PATHS);
});

it("blames the step that the agent keeps dying in, and not the first beside it", async () => {
  const root = tempDir();
  for (let attempt = 0; attempt < 3; attempt++) {
    const { agent, held } = await holding(root, ["/2"]);
    void agent.run(STEPS, { id: "t" });
    await eventually(() => expect(agent.ledger.entries().filter(({ verified }) => verified)).toHaveLength(5));
    await eventually(() => expect(held.size).toBe(1));
    await agent.journal.sync();
  }
  expect((await (await openEngine(root)).run(STEPS, { id: "t" })).failure).toMatchObject({ step: "file:/2" });
});
