import { randomBytes } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { fixturePath } from "../../test/support/fixtures.ts";
import { tempDir } from "../../test/support/temp-dir.ts";
import { digestOf } from "../blobs/digest.ts";
import { BackedUpPlanSchema, BackupHeaderSchema } from "../gen/kkctl/v1/backup_pb.ts";
import { backupKeysOf, openClusterBackup, sealClusterBackup, sealPlan } from "./file.ts";
import { backupsAmong, objectKey } from "./names.ts";
import { signedHeaders } from "./s3.ts";

const PASSPHRASE = "a long enough passphrase";
const plan = create(BackedUpPlanSchema, { document: '{"password":"of-the-registry"}' });
const snapshot = randomBytes(200_000);
const keys = await backupKeysOf("prod", PASSPHRASE);

function sealed(sealedPlan = sealPlan(plan, keys)) {
  const header = create(BackupHeaderSchema, { node: "cp1", pki: { "ca.key": Buffer.from("the key") }, sealedPlan });
  const { salt, publicKey } = keys;
  return buffer(sealClusterBackup(header, Readable.from([snapshot]), { salt, publicKey }));
}

async function open(bytes, passphrase = PASSPHRASE) {
  const folder = tempDir("backup");
  await writeFile(join(folder, "file"), bytes);
  return openClusterBackup({ path: join(folder, "file"), name: "file" }, passphrase, join(folder, "opened"));
}

it("opens with the passphrase what a node sealed without it", async () => {
  const bytes = await sealed();
  expect(["the key", "of-the-registry", snapshot.subarray(0, 16)].filter((part) => bytes.includes(part))).toEqual([]);
  const opened = await open(bytes);
  expect([opened.plan, Buffer.from(opened.header.pki["ca.key"]).toString()]).toEqual([plan, "the key"]);
  expect((await buffer(opened.openSnapshot())).equals(snapshot)).toBe(true);
});

it.each([
  ["another passphrase", (bytes) => [bytes, "another long passphrase"]],
  ["a file that is cut short", (bytes) => [bytes.subarray(0, -1)]],
  ["a file that ends in its first lines", (bytes) => [bytes.subarray(0, 40)]],
  ["a changed byte", (bytes) => [Buffer.from(bytes.with(100_000, bytes[100_000] ^ 1))]],
])("refuses %s", async (_, change) => {
  await expect(open(...change(await sealed()))).rejects.toMatchObject({ code: "credentials-invalid" });
});

it.each([Buffer.alloc(0), snapshot])("sends the owner of another file to `kkctl etcd restore`", async (bytes) => {
  await expect(open(bytes)).rejects.toMatchObject({ code: "input-unreadable" });
});

it("refuses a plan that a node made up, as kkctl would run its programs", async () => {
  const forged = sealPlan(plan, { ...keys, planKey: Buffer.from(keys.publicKey) });
  await expect(open(await sealed(forged))).rejects.toThrow("was not sealed with the backup's passphrase");
});

it("seals the same plan to the same bytes, and another under another nonce", () => {
  expect(sealPlan(plan, keys)).toEqual(sealPlan({ ...plan }, keys));
  expect(sealPlan({ ...plan, document: "{}" }, keys).subarray(0, 12)).not.toEqual(sealPlan(plan, keys).subarray(0, 12));
});

it("opens a backup of format 1", async () => {
  const opened = await open(await readFile(fixturePath("cluster-backup-1.backup")));
  expect([opened.header.node, opened.plan.document]).toEqual(["cp1", plan.document]);
  expect((await buffer(opened.openSnapshot())).toString()).toBe("a snapshot");
});

it("counts for retention only one node's backups of one cluster", () => {
  const key = (day, origin) => objectKey("prod/", new Date(`2027-01-0${day}`), origin);
  const all = [key(1, "cp1-aa"), key(3, "cp1-aa"), key(2, "old-cp1-aa"), key(4, "cp1-bb"), "prod/notes.backup"];
  expect(backupsAmong(all, "cp1-aa")).toEqual(["prod/20270103T000000Z-cp1-aa.backup", all[0]]);
  expect(backupsAmong(all)).toEqual([all[3], all[1], all[2], all[0]]);
});

it("signs the listing in Amazon's own example of Signature Version 4 as Amazon does", () => {
  const url = new URL("https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J");
  const { authorization } = signedHeaders(
    { method: "GET", url, digest: digestOf("").slice(7), at: new Date("2013-05-24") },
    { region: "us-east-1", accessKey: "example", secretKey: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY" },
  );
  expect(authorization).toContain("Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
});
