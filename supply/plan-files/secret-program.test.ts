import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { planFromInput } from "../../compile/load.ts";
import { secretsOf } from "../../plan/secrets.ts";
import { readField } from "./named-inputs.ts";
import { readPlan } from "./read-plan.ts";

let folder: string;
beforeEach(() => {
  folder = realpathSync(mkdtempSync(join(tmpdir(), "kkctl-exec-")));
});
afterEach(() => {
  rmSync(folder, { recursive: true });
  vi.unstubAllEnvs();
});

const sh = (script, more = {}) => ({ exec: ["sh", "-c", script], ...more });
const COUNTED = sh("echo run >>runs; echo hunter2");

function read(password, options = undefined, more = {}) {
  const spec = {
    nodes: [{ name: "a", address: "h" }],
    registries: { "r.test": { username: "me", password } },
    ...more,
  };
  writeFileSync(join(folder, "plan.yaml"), JSON.stringify({ metadata: { name: "p" }, spec }));
  return readPlan(join(folder, "plan.yaml"), options);
}

test("passes the arguments with no shell, and sends the coordinator only the value, which it redacts", async () => {
  const { input } = await read({ exec: ["echo", "$HOME; *", "a  b"] });
  expect(input.document).not.toContain("exec");
  expect(secretsOf(planFromInput(input))).toContain("$HOME; * a  b");
});

test("runs equal commands once, also for a field that is read later", async () => {
  const loaded = await read(COUNTED, {}, { ssh: { password: COUNTED } });
  expect(loaded.plan.spec.ssh.password).toBe("hunter2");
  expect(await readField(loaded, ["ssh", "password"], COUNTED)).toBe("hunter2");
  expect(readFileSync(join(folder, "runs"), "utf8")).toBe("run\n");
});

test("is not run for a command that needs no secret, nor by a coordinator that is sent it", async () => {
  const { input } = await read({ ...COUNTED, dir: folder }, { needs: [] });
  expect(() => planFromInput(input).registryModel()).toThrow("the output of sh was not read");
  expect(existsSync(join(folder, "runs"))).toBe(false);
});

test("is refused under KKCTL_NO_EXEC", async () => {
  vi.stubEnv("KKCTL_NO_EXEC", "1");
  await expect(read(COUNTED)).rejects.toThrow("KKCTL_NO_EXEC forbids");
  expect(existsSync(join(folder, "runs"))).toBe(false);
});

test("runs in the folder of the overlay that names it", async () => {
  mkdirSync(join(folder, "prod"));
  writeFileSync(join(folder, "prod/secret.sh"), "#!/bin/sh\npwd\n", { mode: 0o755 });
  writeFileSync(join(folder, "prod/over.yaml"), "spec: {ssh: {password: {exec: [./secret.sh]}}}");
  await read({ exec: ["pwd"] });
  const { spec } = (await readPlan(`${folder}/plan.yaml,${folder}/prod/over.yaml`)).plan;
  expect([spec.registries["r.test"].password, spec.ssh.password]).toEqual([folder, join(folder, "prod")]);
});

test.each([
  [sh("echo hunter2; echo hunter2 >&2; exit 3"), "sh exited with status 3"],
  [sh("echo hunter2; kill -9 $$"), "sh was ended by SIGKILL"],
  [sh("echo hunter2; exec sleep 30", { timeout: "1s" }), "sh did not end within 1s"],
  [sh("echo hunter2; while echo; do sleep 0.2; done &", { timeout: "1s" }), "sh did not end within 1s"],
  [{ exec: ["yes", "hunter2"] }, "yes printed more than 1 MiB"],
  [{ exec: ["true", "hunter2"] }, "the output of true is empty"],
  [sh("printf 'hunter2\\377'"), "the output of sh is not text"],
  [{ exec: ["echo hunter2"] }, "echo was not found"],
  [{ exec: ["./plan.yaml"] }, "./plan.yaml cannot be started (EACCES)"],
  [{ exec: ["pwd"], dir: "absent" }, "absent, which does not exist"],
  [{ exec: [""] }, "the command has no program"],
  [{ exec: [] }, "exec has too few entries"],
  [{ exec: "echo hunter2" }, "{exec: [PROGRAM, ARGUMENT]}"],
  [{ exec: ["pwd"], timeout: "soon" }, "is not a time-out"],
])("%j fails at its line, and shows neither output nor arguments", async (program, expected) => {
  const error = await read(program).catch((caught) => caught);
  expect(error.problems).toMatchObject([{ message: expect.stringContaining(expected), source: { line: 1 } }]);
  expect(JSON.stringify(error.problems)).not.toContain("hunter2");
});

test("does not show output that should have been PEM", async () => {
  const { message } = await read("x", {}, { ssh: { key: COUNTED } }).catch((caught) => caught);
  expect(message).toContain("the output of sh is not PEM");
  expect(message).not.toContain("hunter2");
});
