import { createHash } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { expect, it } from "vitest";
import { tempDir } from "../../../test/support/temp-dir.ts";
import { zipOf } from "../../../test/support/zip.ts";
import { readSnapshotFile } from "./etcd.ts";

// It does not compress, and so takes many reads.
const SNAPSHOT = createHash("shake256", { outputLength: 500_000 }).update("snapshot").digest();

async function read(content) {
  const path = join(tempDir(), "snapshot");
  await writeFile(path, content);
  return buffer(readSnapshotFile(path));
}

it.each([
  ["a plain snapshot", SNAPSHOT],
  ["one that k3s compressed", zipOf(SNAPSHOT)],
])("reads %s, whatever its name", async (_, content) => expect((await read(content)).equals(SNAPSHOT)).toBe(true));

it.each([
  [zipOf(SNAPSHOT).subarray(0, 200_000), "unexpected end of file"],
  [zipOf(SNAPSHOT, 12), "unpack it first"],
])("fails on a zip file that it cannot read whole (%#)", (content, text) =>
  expect(read(content)).rejects.toThrow(text),
);
