import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { backupKeysOf, sealClusterBackup, sealPlan } from "../../shared/backup/file.ts";
import { BackedUpPlanSchema, BackupHeaderSchema } from "../../shared/gen/kkctl/v1/backup_pb.ts";
import { runKkctl, tempDir } from "../support/index.ts";

const PASSPHRASE = "a long enough passphrase";
const KEY_FILE = "kind: EncryptionConfiguration\nresources: []\n";

async function printKeys(pki) {
  const keys = await backupKeysOf("prod", PASSPHRASE);
  const sealedPlan = sealPlan(create(BackedUpPlanSchema, { document: "{}" }), keys);
  const header = create(BackupHeaderSchema, { node: "cp1", pki, sealedPlan });
  const home = tempDir("backup");
  await writeFile(join(home, "file"), sealClusterBackup(header, Readable.from([Buffer.from("snapshot")]), keys));
  return runKkctl(["restore", join(home, "file"), "--print-keys"], { home, env: { KKCTL_PASSPHRASE: PASSPHRASE } });
}

test("a backup gives up its file of keys and nothing else, or says that it has none", async () => {
  const ca = { "ca.key": Buffer.from("the CA's key") };
  const found = await printKeys({ ...ca, "kkctl-encryption.yaml": Buffer.from(KEY_FILE) });
  expect([found.exitCode, found.stdout.trim()]).toEqual([0, KEY_FILE.trim()]);
  expect(await printKeys(ca)).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("has no keys") });
});
