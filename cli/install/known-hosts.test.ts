import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { KnownHosts } from "./known-hosts.ts";

const folder = mkdtempSync(join(tmpdir(), "known-hosts-"));
afterAll(() => rmSync(folder, { recursive: true }));

const keyOf = (text: string): Buffer => Buffer.from(`\0\0\0\x0bssh-ed25519${text}`);
const line = (hosts: string, text: string): string => `${hosts} ssh-ed25519 ${keyOf(text).toString("base64")}\n`;

async function check(lines: string, host: string, port = 22): Promise<string> {
  const [own, theirs] = [join(folder, "own"), join(folder, "theirs")];
  writeFileSync(own, "");
  writeFileSync(theirs, lines);
  try {
    (await KnownHosts.read(own, [theirs])).policyFor(host, port).verify(keyOf("shown"));
    return readFileSync(own, "utf8") === "" ? "known" : "first seen";
  } catch {
    return "refused";
  }
}

test.each([
  [line("a,B.test", "shown"), "b.test", 22, "known"],
  [line("b.test", "other"), "b.test", 22, "refused"],
  [line("b.test", "other") + line("b.test", "shown"), "b.test", 22, "known"],
  [line("b.test", "other"), "b.test", 2222, "first seen"],
  [line("[b.test]:2222", "other"), "b.test", 2222, "refused"],
  [line("10.0.?.*", "other"), "10.0.1.25", 22, "refused"],
  [line("10.0.?.*", "other"), "10x0.1.25", 22, "first seen"],
  [line("*.test,!b.test", "other"), "b.test", 22, "first seen"],
  [line("@revoked *", "shown") + line("b.test", "shown"), "b.test", 22, "refused"],
  [line("@cert-authority *", "other") + line("# b.test", "other"), "b.test", 22, "first seen"],
])("with %j, %s port %i is %s", async (lines, host, port, outcome) => {
  expect(await check(lines, host, port)).toBe(outcome);
});
