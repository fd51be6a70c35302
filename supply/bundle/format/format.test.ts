import { generateKeyPairSync } from "node:crypto";
import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { pack } from "tar-stream";
import { afterAll, beforeAll, expect, test } from "vitest";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { FORMAT, FORMAT_VERSION } from "./manifest.ts";
import { readBase, verifyBundle } from "./read.ts";
import { checksumLine, writeBundle } from "./write.ts";

const files = {
  "downloads/example.test/tool": Buffer.from("a tool"),
  [`downloads/${"long-name/".repeat(30)}tool`]: Buffer.alloc(1500, "x"),
  empty: Buffer.alloc(0),
};
const entries = Object.entries(files).map(([path, bytes]) => ({ path, digest: digestOf(bytes), size: bytes.length }));
const manifest = {
  ...{ format: FORMAT, version: FORMAT_VERSION, plan: "p", created: "2030-01-01T00:00:00Z", kkctl: "1.0.0" },
  ...{ architectures: ["amd64"], images: [], packageSets: [], entries },
};
const writing = { open: ({ path }) => [files[path]], discard: async () => {} };
let folder: string;
let whole: Buffer;

beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "bundle-"));
  await writeBundle(join(folder, "whole.tar"), manifest, writing);
  whole = await readFile(join(folder, "whole.tar"));
});
afterAll(() => rm(folder, { recursive: true }));

async function verify(bytes) {
  await writeFile(join(folder, "other.tar"), bytes);
  return verifyBundle(join(folder, "other.tar"));
}

function tar(members) {
  const archive = pack();
  for (const [header, content] of members)
    archive.entry(typeof header === "string" ? { name: header } : header, content);
  archive.finalize();
  return buffer(archive);
}

function sealed(document, members) {
  const bytes = JSON.stringify(document);
  return tar([["bundle.json", bytes], ["bundle.json.sha256", checksumLine(digestOf(bytes))], ...members]);
}

test("content is read back from its place in the archive", async () => {
  const { blobs } = await verify(whole);
  for (const { path, digest } of entries) expect(await buffer(blobs.get(digest).open())).toEqual(files[path]);
});

test("a bundle that is cut anywhere, or has grown, is refused", async () => {
  const cuts = fc.oneof(
    fc.nat(whole.length - 1),
    fc.nat(whole.length / 512 - 1).map((block) => block * 512),
  );
  const refused = (bytes) => expect(verify(bytes)).rejects.toMatchObject({ code: "bundle-invalid" });
  await fc.assert(
    fc.asyncProperty(cuts, async (length) => void (await refused(whole.subarray(0, length)))),
    { seed: 1, numRuns: 60 },
  );
  await refused(Buffer.concat([whole, Buffer.from("more")]));
});

test("a change to any byte is refused, unless it is filler in a tar header", async () => {
  const property = fc.asyncProperty(fc.nat(whole.length - 1), async (at) => {
    const altered = Buffer.from(whole);
    altered[at] ^= 0x41;
    const outcome = await verify(altered).catch((caught) => caught);
    if (outcome instanceof Error) return void expect(outcome.code).toBe("bundle-invalid");
    // The end of a header's checksum field, and the padding of a long name, carry nothing.
    expect([0, 0x20]).toContain(whole[at]);
    expect(outcome.manifest).toEqual(manifest);
  });
  await fc.assert(property, { seed: 1, numRuns: 150 });
});

test.each(["../outside", "/etc/outside", "a/../../outside"])("the path %s is refused, listed or not", async (path) => {
  const entry = { path, digest: digestOf("x"), size: 1 };
  await expect(verify(await sealed({ ...manifest, entries: [entry] }, [[path, "x"]]))).rejects.toThrow(
    "leaves its folder",
  );
  await expect(verify(await sealed({ ...manifest, entries: [] }, [[path, "x"]]))).rejects.toThrow("leaves its folder");
});

test("links, unlisted files and repeats are refused", async () => {
  const members = Object.entries(files);
  const link = [{ name: "kkctl", type: "symlink", linkname: "/etc" }];
  await expect(verify(await sealed(manifest, [...members, link]))).rejects.toThrow("not a regular file");
  await expect(verify(await sealed(manifest, [...members, ["kkctl/kkctl", "x"]]))).rejects.toThrow("does not list");
  await expect(verify(await sealed(manifest, [...members, members[0]]))).rejects.toThrow("twice");
});

test("a later format is named, with the kkctl that reads it", async () => {
  const error = await verify(await sealed({ ...manifest, version: 2, kkctl: "9.0.0" }, [])).catch((caught) => caught);
  expect(error.problems[0]).toMatchObject({
    message: expect.stringContaining("format version 2"),
    remedy: expect.stringContaining("kkctl 9.0.0"),
  });
});

test.each([
  ["ed25519", {}],
  ["ec", { namedCurve: "P-256" }],
])("an %s signature counts only under its own key", async (type, options) => {
  const [ours, theirs] = [generateKeyPairSync(type, options), generateKeyPairSync(type, options)];
  const file = join(folder, "signed.tar");
  await writeBundle(file, manifest, { ...writing, signingKey: ours.privateKey });
  expect((await verifyBundle(file, { keys: [ours.publicKey] })).signed).toBe(true);
  await expect(verifyBundle(file, { keys: [theirs.publicKey] })).rejects.toMatchObject({ code: "bundle-untrusted" });
  await expect(verifyBundle(join(folder, "whole.tar"), { keys: [ours.publicKey] })).rejects.toThrow("is not signed");
});

test("content that has rotted in the cache is dropped from it, and no file is left", async () => {
  const dropped = [];
  const rotten = {
    open: ({ size }) => [Buffer.alloc(size, "?")],
    discard: async ({ path }) => void dropped.push(path),
  };
  await expect(writeBundle(join(folder, "rotten.tar"), manifest, rotten)).rejects.toMatchObject({
    code: "digest-mismatch",
  });
  expect(dropped).toEqual([entries[0].path]);
  expect((await readdir(folder)).filter((name) => name.startsWith("rotten"))).toEqual([]);
});

test("the manifest alone stands for its bundle as a base", async () => {
  await writeFile(join(folder, "bundle.json"), `${JSON.stringify(manifest, undefined, 2)}\n`);
  expect((await readBase(join(folder, "bundle.json"))).id).toBe((await readBase(join(folder, "whole.tar"))).id);
});
