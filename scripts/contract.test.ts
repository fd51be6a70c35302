import { cp, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { tempDir } from "../test/support/temp-dir.ts";

const { scripts } = JSON.parse(await readFile("package.json", "utf8"));

test.each([
  ["a new field", /message Probe \{/, "$&\n  string added = 99;", 0],
  ["a field under another number", /string image = 2;/, "string image = 99;", 100],
  ["a call that is gone", /rpc GetFacts\(.*/, "", 100],
  ["a field that only a later release has", /repeated string unfinished = \d+;/, "", 100],
  ["a service under another name", /service AgentService/, "service OtherService", 100],
])("npm run contract:check, of %s", async (_, pattern, replacement, status) => {
  const cwd = tempDir("contract");
  for (const path of ["buf.yaml", "proto", "scripts/check-contract.sh"])
    await cp(path, join(cwd, path), { recursive: true });
  const files = ["agent", "proof"].map((name) => join(cwd, `proto/kkctl/v1/${name}.proto`));
  const texts = await Promise.all(files.map((file) => readFile(file, "utf8")));
  const index = texts.findIndex((text) => pattern.test(text));
  await writeFile(files[index], texts[index].replace(pattern, replacement));
  const options = { cwd, shell: true, preferLocal: true, localDir: process.cwd(), reject: false, all: true };
  const { exitCode, all } = await execa(scripts["contract:check"], options);
  expect(exitCode, all).toBe(status);
});
