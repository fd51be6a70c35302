import { randomBytes } from "node:crypto";
import { chmodSync, mkdirSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { pack } from "tar-stream";
import { beforeEach, expect, it } from "vitest";
import { releaseStep, revertStep, step } from "../../../test/agent/agents.ts";
import { openEngine, put, snapshot, textAt } from "../../../test/agent/engine.ts";
import { tempDir } from "../../../test/support/temp-dir.ts";

let root: string;
let agent: Awaited<ReturnType<typeof openEngine>>;
beforeEach(async () => {
  root = tempDir();
  agent = await openEngine(root);
});

async function tgz(...members) {
  const tar = pack();
  for (const [name, content, header] of members) tar.entry({ name, mode: 0o755, ...header }, content);
  tar.finalize();
  return gzipSync(await buffer(tar));
}

const unpack = async (bytes) =>
  step("archive:tools", "archive", { blob: await agent.blob(bytes), destination: "/opt" });

it("unpacks regular files, notices drift without the archive, and mends only that", async () => {
  const large = randomBytes(300_000);
  const bytes = await tgz(
    ["./", undefined, { type: "directory" }],
    ["./large", large],
    ["./bin/a", "a"],
    ["b", "first"],
    ["b", "b"],
    ["empty", ""],
    ["link", undefined, { type: "symlink", linkname: "/etc" }],
  );
  const tools = await unpack(bytes);
  await agent.apply([tools]);
  const unpacked = snapshot(root);
  expect(Object.keys(unpacked)).toEqual(["/opt", "/opt/b", "/opt/bin", "/opt/bin/a", "/opt/empty", "/opt/large"]);
  expect(textAt(root, "/opt/b")).toBe("b");

  await agent.blobs.prune();
  expect(await agent.apply([tools])).toEqual([]);
  rmSync(join(root, "opt/bin/a"));
  put(root, "/opt/b", "edited");
  chmodSync(join(root, "opt/empty"), 0o600);
  const { ino } = statSync(join(root, "opt/large"));
  expect(await agent.apply([await unpack(bytes)])).toEqual(["unpack /opt/bin/a, /opt/b, /opt/empty again"]);
  expect([snapshot(root), statSync(join(root, "opt/large")).ino]).toEqual([unpacked, ino]);
});

it("drops the files that a new version lacks, and can be reverted and released", async () => {
  put(root, "/opt/a", "theirs");
  const before = snapshot(root);
  const first = await unpack(await tgz(["a", "1"], ["old/b", "1"]));
  await agent.apply([first]);
  const unpacked = snapshot(root);
  await agent.apply([await unpack(await tgz(["c", "2"]))], { id: "upgrade" });
  expect([Object.keys(snapshot(root)), textAt(root, "/opt/a")]).toEqual([["/opt", "/opt/a", "/opt/c"], "theirs"]);
  await agent.apply([revertStep("upgrade")]);
  expect([snapshot(root), await agent.apply([first])]).toEqual([unpacked, []]);
  await agent.apply([releaseStep(first)]);
  expect(snapshot(root)).toEqual(before);
});

it.each(["../escape", "a/../../escape", "/escape", "out/escape"])(
  "writes nothing of an archive that has %s",
  async (name) => {
    mkdirSync(join(root, "opt"));
    symlinkSync("/etc", join(root, "opt/out"));
    const before = snapshot(root);
    const { failure } = await agent.run([await unpack(await tgz(["fine", "1"], [name, "1"]))]);
    expect(failure.message).toMatch(/leaves its destination|leads out of \/opt/);
    expect(snapshot(root)).toEqual(before);
  },
);

it("writes nothing of an archive that is cut short, is not one, or is missing", async () => {
  const whole = await tgz(["a", "1"], ["b", randomBytes(100_000)]);
  const missing = step("archive:x", "archive", { blob: { digest: `sha256:${"0".repeat(64)}` }, destination: "/opt" });
  for (const bad of [
    await unpack(whole.subarray(0, 50_000)),
    await unpack("<html>"),
    await unpack(gzipSync("text")),
    missing,
  ]) {
    expect((await agent.run([bad])).failure.code).toBe("blob-invalid");
  }
  expect(snapshot(root)).toEqual({});
});
