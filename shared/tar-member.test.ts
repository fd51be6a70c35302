import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { pack } from "tar-stream";
import { expect, onTestFinished, test } from "vitest";
import { readTarMember } from "./tar-member.ts";

test("reads a member that spans many chunks, and fails on an archive that is cut short", async () => {
  const folder = mkdtempSync(join(tmpdir(), "tar-member-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const content = randomBytes(500_000);
  const archive = pack();
  archive.entry({ name: "a/other" }, "text");
  archive.entry({ name: "a/wanted" }, content);
  archive.finalize();
  const path = join(folder, "archive.tar.gz");
  writeFileSync(path, gzipSync(await buffer(archive)));

  expect((await readTarMember(path, /wanted$/))?.equals(content)).toBe(true);
  expect(await readTarMember(path, /absent$/)).toBeUndefined();
  truncateSync(path, 250_000);
  await expect(readTarMember(path, /wanted$/)).rejects.toThrow();
});
