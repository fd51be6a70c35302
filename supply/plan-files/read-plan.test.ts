import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { STARTER_PLAN } from "../../cli/commands/plan/starter.ts";
import { loadPlan, planFromInput } from "../../compile/load.ts";
import { readPlan } from "./read-plan.ts";

const KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n-----END OPENSSH PRIVATE KEY-----\n";

let folder: string;
beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "kkctl-plan-"));
});
afterEach(() => {
  rmSync(folder, { recursive: true });
  vi.unstubAllEnvs();
});

function read(settings, files = {}, options = undefined) {
  const plan = `metadata: {name: p}\nspec:\n  nodes: [{name: a, address: h}]\n${settings}`;
  for (const [name, content] of Object.entries({ ...files, "plan.yaml": plan })) {
    writeFileSync(join(folder, name), content);
  }
  return readPlan(join(folder, "plan.yaml"), options);
}

test("reads variables, and files beside the plan or under ~", async () => {
  vi.stubEnv("HOME", folder);
  vi.stubEnv("LOGIN", "robot$ci");
  const { plan, input } = await read(
    "  ssh: {key: ~/id}\n  registries: {r.test: {username: {env: LOGIN}, password: {file: pw}}}",
    { id: KEY, pw: '\uFEFFa"b\\c \r\n' },
  );
  expect(plan.spec.ssh.key).toBe(KEY);
  expect(planFromInput(input).spec.registries["r.test"]).toMatchObject({ username: "robot$ci", password: 'a"b\\c ' });
});

test("keeps SSH secrets from the coordinator", async () => {
  const { plan, input } = await read("  ssh: {user: me, password: hunter2, key: {file: id}}", { id: KEY });
  expect(plan.spec.ssh.password).toBe("hunter2");
  expect(JSON.parse(input.document).spec.ssh).toEqual({ user: "me" });
});

test("refuses all that is unset, empty or missing at once", async () => {
  vi.stubEnv("BLANK", "");
  const settings = `  ssh: {password: {env: KKCTL_UNSET}, passphrase: {env: BLANK}, key: {file: empty}}
  files: [{path: /a, source: absent}, {path: /b, source: .}]`;
  const { problems } = await read(settings, { empty: "\n" }).catch((caught) => caught);
  expect(problems.map(({ source, message }) => `${source.line} ${message.replace(folder, "")}`)).toEqual([
    "4 the variable KKCTL_UNSET is not set",
    "4 the variable BLANK is empty",
    "4 /empty is empty",
    "5 /absent does not exist",
    "5  is a folder",
  ]);
});

test("reads only what the caller needs", async () => {
  const settings = "  ssh: {key: absent}\n  files: [{path: /a, source: a}]";
  const { plan } = await read(settings, { a: "x" }, { needs: ["files"] });
  expect(plan.spec).toMatchObject({ ssh: { key: { file: "absent" } }, files: [{ content: "x" }] });
});

test("inlines small text to the byte, and leaves large and binary sources", async () => {
  const files = { small: "\uFEFFé\r\n", large: "x".repeat(300_000), binary: Buffer.from([0xff, 0]) };
  const entries = Object.keys(files).map((name) => ({ path: `/${name}`, source: name }));
  const { plan } = await read(`  files: ${JSON.stringify(entries)}`, files);
  expect(plan.spec.files.map(({ content, source }) => content ?? source)).toEqual([files.small, "large", "binary"]);
});

test("does not quote back a key that lost its armour", async () => {
  const body = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQ";
  const { message } = await read(`  ssh: {key: ${body}}`).catch((caught) => caught);
  expect(message).toContain("not PEM");
  expect(message).not.toContain(body);
});

test("the starter plan is valid, also with every setting switched on", () => {
  expect(loadPlan(Buffer.from(STARTER_PLAN), "plan.yaml").spec.files).toEqual([]);
  const full = STARTER_PLAN.replace(/^( +)# /gm, "$1");
  expect(loadPlan(Buffer.from(full), "plan.yaml").spec.files).toHaveLength(1);
});
