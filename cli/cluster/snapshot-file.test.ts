import { createHash } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { deflateRawSync } from "node:zlib";
import { expect, it } from "vitest";
import { tempDir } from "../../test/support/temp-dir.ts";
import { readSnapshotFile } from "./snapshot-file.ts";

// It does not compress, and so takes many reads.
const SNAPSHOT = createHash("shake256", { outputLength: 500_000 }).update("snapshot").digest();

/** As Go's archive/zip streams one: the header has no sizes, and more follows the data. */
function zipOf(content, method = 8) {
  const [header, name, extra] = [Buffer.alloc(30), Buffer.from("kkctl-s1-1700000000"), Buffer.alloc(9)];
  header.write("PK\x03\x04");
  for (const [at, value] of Object.entries({ 6: 8, 8: method, 26: name.length, 28: extra.length })) {
    header.writeUInt16LE(value, Number(at));
  }
  return Buffer.concat([header, name, extra, deflateRawSync(content), Buffer.alloc(150, "PK\x07\x08")]);
}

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
