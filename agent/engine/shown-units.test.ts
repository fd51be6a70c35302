import { expect, test } from "vitest";
import { fileStep, step } from "../../test/agent/agents.ts";
import { openEngine } from "../../test/agent/engine.ts";
import { tempDir } from "../../test/support/temp-dir.ts";

const UP = "Id=a.service\nLoadState=loaded\nUnitFileState=enabled\nActiveState=active\nNRestarts=0\n";
const service = step("service:a", "service", { unit: "a.service", enabled: true, running: true });

/** How often a task asks systemd about the unit, if a look of that age came before it. */
async function looksIn(steps, ageMs = 0) {
  let looks = 0;
  const run = async (argv) => {
    if (argv[1] === "show") looks += 1;
    return { exitCode: 0, stdout: UP, stderr: "" };
  };
  const agent = await openEngine(tempDir(), () => ({ confined: false, run, tryRun: run }));
  await agent.apply(steps, { shown: { units: new Map([["a.service", UP]]), at: performance.now() - ageMs } });
  return looks;
}

// A look that is dated ahead stays fresh however slow the machine is.
const FRESH = -60_000;

test.each([
  ["a plain file", fileStep("/etc/a.conf", "1"), 0],
  ["a unit file", fileStep("/etc/systemd/system/a.service", "1"), 1],
  ["a hook", step("hook", "command", { name: "hook", argv: ["true"] }), 1],
])("after %s, a service step asks systemd as often as it must", async (_, before, looks) => {
  expect(await looksIn([before, service], FRESH)).toBe(looks);
});

test("an old look is not used, and none counts as proof of health", async () => {
  expect(await looksIn([service], 10_000)).toBe(1);
  expect(await looksIn([step("health", "health", { units: ["a.service"] })], FRESH)).toBe(1);
});
