import { mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { BlobStore } from "./blob-store.ts";
import { receiveChunks, toChunks } from "./chunks.ts";
import { digestOf } from "./digest.ts";

const bytes = Buffer.alloc(700_000, "kkctl");
const digest = digestOf(bytes);
let store: BlobStore;

beforeEach(async () => {
  store = new BlobStore(await mkdtemp(join(tmpdir(), "blobs-")));
});
afterEach(() => rm(store.folder, { recursive: true }));

const partials = () => readdir(join(store.folder, "partial"));
async function* breakingAfter(length) {
  yield bytes.subarray(0, length);
  throw new Error("reset");
}
const interrupt = (length) =>
  expect(store.putResumable(digest, async () => ({ offset: 0, content: breakingAfter(length) }))).rejects.toThrow(
    "reset",
  );

test("concurrent uploads of one digest leave one whole blob", async () => {
  await Promise.all([1, 2, 3].map(() => receiveChunks(store, toChunks(digest, [bytes]))));
  expect((await readFile(store.path(digest))).equals(bytes)).toBe(true);
  expect(await partials()).toEqual([]);
});

test("an empty blob can be uploaded", async () => {
  await receiveChunks(store, toChunks(digestOf(""), []));
  expect(await store.size(digestOf(""))).toBe(0);
});

test("wrong or interrupted content gets no name and leaves nothing", async () => {
  await expect(store.put(digest, [bytes.subarray(1)])).rejects.toMatchObject({ code: "digest-mismatch" });
  await expect(store.put(digest, breakingAfter(10))).rejects.toThrow("reset");
  expect(await store.missing([digest])).toEqual([digest]);
  expect(await partials()).toEqual([]);
});

test("a digest cannot name a path", () => {
  expect(() => store.path("sha256:../../x")).toThrow("not a SHA-256 digest");
});

test("a resumable put goes on where the last one stopped", async () => {
  await interrupt(1000);
  const offsets = [];
  await store.putResumable(digest, async (offset) => {
    offsets.push(offset);
    return { offset, content: [bytes.subarray(offset)] };
  });
  expect(offsets).toEqual([1000]);
  expect(await store.size(digest)).toBe(bytes.length);
});

test("it starts over if the source cannot resume, and needs no source if all had arrived", async () => {
  await interrupt(1000);
  await interrupt(bytes.length);
  await store.putResumable(digest, () => Promise.reject(new Error("asked again")));
  expect(await store.has(digest)).toBe(true);
});

test("a partial file that ends in a wrong digest is dropped", async () => {
  await interrupt(1000);
  const damaged = store.putResumable(digest, async (offset) => ({ offset, content: [Buffer.from("x")] }));
  await expect(damaged).rejects.toMatchObject({ code: "digest-mismatch" });
  expect(await partials()).toEqual([]);
});

test("pruning spares what is kept or was used lately", async () => {
  const other = await store.add([Buffer.from("other")]);
  await store.put(digest, [bytes]);
  expect(await store.prune({ unusedForMs: 60_000 })).toBe(0);
  expect(await store.prune({ keep: [digest] })).toBe(other.size);
  expect(await store.missing([digest, other.digest])).toEqual([other.digest]);
});
