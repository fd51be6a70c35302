import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startConfinedAgents, tempDir } from "../support/index.ts";
import { answerYes } from "../support/terminal.ts";

// The tests share one fleet and run in order.
const folder = tempDir("review");
const file = join(folder, "review.json");
let fleet;

const plan = (content) => fleet.plan({ files: [{ path: "/etc/motd", content }] });
const motd = (index) => join(fleet.agents[index].root, "etc/motd");
const motds = () => [0, 1].map((index) => readFileSync(motd(index), "utf8"));

beforeAll(async () => {
  fleet = await startConfinedAgents(2);
  await fleet.kkctl(["apply", await plan("one\n")]);
});
afterAll(() => fleet?.stop());

it("applies a saved diff only while the nodes are as it found them, however the file was saved again", async () => {
  const path = await plan("two\n");
  const saving = await fleet.kkctl(["diff", path, "--out", file, "-o", "json"]);
  expect([saving.exitCode, JSON.parse(saving.stdout).file]).toEqual([3, file]);
  writeFileSync(motd(1), "by hand\n");
  const refused = await fleet.kkctl(["apply", path, "--approved", file]);
  expect(refused).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/not-approved.*-by hand.*node: +n2/s) });
  expect(motds()).toEqual(["one\n", "by hand\n"]);

  writeFileSync(motd(1), "one\n");
  writeFileSync(file, `\uFEFF${readFileSync(file, "utf8").replaceAll("\n", "\r\n")}`, "utf16le");
  expect(await fleet.kkctl(["apply", path, "--approved", file])).toMatchObject({ exitCode: 0 });
  expect(motds()).toEqual(["two\n", "two\n"]);
});

it("neither writes over a plan nor takes one for a diff, and saves no diff that failed", async () => {
  const path = await plan("three\n");
  const written = readFileSync(path, "utf8");
  expect(await fleet.kkctl(["diff", path, "--out", path])).toMatchObject({ exitCode: 2 });
  expect(readFileSync(path, "utf8")).toBe(written);
  const misnamed = await fleet.kkctl(["apply", path, "--approved", path]);
  expect(misnamed).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("not a whole saved diff") });
  expect(await fleet.kkctl(["diff", path, "--out", file, "--remove-node", "n1"])).toMatchObject({ exitCode: 2 });
  expect(existsSync(file)).toBe(false);
});

it.each(["apply", "rollback"])("%s refuses what has changed while it was asking", async (command) => {
  const args = command === "apply" ? [command, await plan("three\n")] : [command];
  const [, before] = motds();
  const { exitCode, output } = await answerYes(args, fleet, () => writeFileSync(motd(0), "meanwhile\n"));
  expect([exitCode, output]).toEqual([1, expect.stringMatching(/not-approved.*-meanwhile/s)]);
  expect(motds()).toEqual(["meanwhile\n", before]);
  expect(await answerYes(args, fleet)).toMatchObject({ exitCode: 0 });
  expect(motds()).toEqual(Array(2).fill(command === "apply" ? "three\n" : "two\n"));
});
