import {
  createCipheriv,
  createDecipheriv,
  createHash,
  createHmac,
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  hkdfSync,
  type KeyObject,
} from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { deriveKey } from "../coordinator-home/backup-file.ts";
import { KkError } from "../errors.ts";
import {
  type BackedUpPlan,
  BackedUpPlanSchema,
  type BackupHeader,
  BackupHeaderSchema,
  type BackupSettings,
} from "../gen/kkctl/v1/backup_pb.ts";

// docs/reference/backup-format.md describes the file.
const MAGIC = Buffer.from("kkctl cluster backup 1\n");
const SALT_BYTES = 16;
const KEY_BYTES = 32;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const LENGTH_BYTES = 4;
const PREAMBLE_BYTES = MAGIC.length + SALT_BYTES + KEY_BYTES;
/** Each file has a key of its own, so one nonce serves all. */
const FILE_NONCE = Buffer.alloc(NONCE_BYTES);
/** What stands before the 32 bytes of an X25519 key in DER. */
const DER = {
  private: Buffer.from("302e020100300506032b656e04220420", "hex"),
  public: Buffer.from("302a300506032b656e032100", "hex"),
};

/** All that follows from a passphrase. A node gets only the salt and the public key. */
export interface BackupKeys extends Pick<BackupSettings, "salt" | "publicKey"> {
  readonly privateKey: KeyObject;
  readonly planKey: Buffer;
  readonly planNonceKey: Buffer;
}

/** A backup that has been decrypted and found whole. */
export interface OpenedClusterBackup {
  readonly header: BackupHeader;
  readonly plan: BackedUpPlan;
  openSnapshot(): AsyncIterable<Uint8Array>;
}

/** The keys for a plan's backups. The salt follows from its name, so that the nodes' settings stay the same. */
export function backupKeysOf(plan: string, passphrase: string): Promise<BackupKeys> {
  return keysOf(passphrase, createHash("sha256").update(MAGIC).update(plan).digest().subarray(0, SALT_BYTES));
}

/** Encrypts a plan. The nonce is a keyed hash of it, so the same plan gives the same bytes and no node changes. */
export function sealPlan(plan: BackedUpPlan, { planKey, planNonceKey }: BackupKeys): Buffer {
  const plain = toBinary(BackedUpPlanSchema, plan);
  const nonce = createHmac("sha256", planNonceKey).update(plain).digest().subarray(0, NONCE_BYTES);
  const cipher = createCipheriv("aes-256-gcm", planKey, nonce);
  return Buffer.concat([nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
}

/** Gives the bytes of a backup's file. */
export async function* sealClusterBackup(
  header: BackupHeader,
  snapshot: AsyncIterable<Uint8Array>,
  { salt, publicKey }: Pick<BackupKeys, "salt" | "publicKey">,
): AsyncIterable<Uint8Array> {
  const own = generateKeyPairSync("x25519");
  const preamble = Buffer.concat([MAGIC, salt, rawOf(own.publicKey)]);
  const key = fileKey(own.privateKey, publicKey, preamble);
  const cipher = createCipheriv("aes-256-gcm", key, FILE_NONCE).setAAD(preamble);
  const encoded = toBinary(BackupHeaderSchema, header);
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeUInt32BE(encoded.length);
  yield Buffer.concat([preamble, cipher.update(length), cipher.update(encoded)]);
  for await (const chunk of snapshot) yield cipher.update(chunk);
  yield Buffer.concat([cipher.final(), cipher.getAuthTag()]);
}

/** Decrypts a backup into the new file `scratch`, which the caller deletes. Nothing of it is used before all is checked. */
export async function openClusterBackup(
  { path, name }: { readonly path: string; readonly name: string },
  passphrase: string,
  scratch: string,
): Promise<OpenedClusterBackup> {
  const { size } = await stat(path);
  const preamble = await readRange(path, 0, PREAMBLE_BYTES);
  if (!preamble.subarray(0, MAGIC.length).equals(MAGIC)) {
    const remedy = "Name a file from `kkctl backup`. A bare snapshot is for `kkctl etcd restore`.";
    throw new KkError({ code: "input-unreadable", message: `${name} is no backup that this kkctl can read`, remedy });
  }
  const refusal = new KkError({
    code: "credentials-invalid",
    message: `the passphrase is wrong, or ${name} is damaged or cut short`,
    remedy: "Check the passphrase, which is the one of the backup's day, and copy the file again.",
  });
  if (size <= PREAMBLE_BYTES + TAG_BYTES) throw refusal;
  const keys = await keysOf(passphrase, preamble.subarray(MAGIC.length, -KEY_BYTES));
  const tag = await readRange(path, size - TAG_BYTES, TAG_BYTES);
  async function* decrypted(): AsyncIterable<Buffer> {
    try {
      const key = fileKey(keys.privateKey, preamble.subarray(-KEY_BYTES), preamble);
      const decipher = createDecipheriv("aes-256-gcm", key, FILE_NONCE).setAAD(preamble).setAuthTag(tag);
      for await (const chunk of createReadStream(path, { start: PREAMBLE_BYTES, end: size - TAG_BYTES - 1 }))
        yield decipher.update(chunk);
      yield decipher.final();
    } catch {
      throw refusal;
    }
  }
  await pipeline(decrypted, createWriteStream(scratch, { mode: 0o600, flags: "wx" }));
  const length = (await readRange(scratch, 0, LENGTH_BYTES)).readUInt32BE();
  const header = fromBinary(BackupHeaderSchema, await readRange(scratch, LENGTH_BYTES, length));
  const plan = openPlan(Buffer.from(header.sealedPlan), keys, name);
  return { header, plan, openSnapshot: () => createReadStream(scratch, { start: LENGTH_BYTES + length }) };
}

function openPlan(sealed: Buffer, { planKey }: BackupKeys, name: string): BackedUpPlan {
  try {
    const nonce = sealed.subarray(0, NONCE_BYTES);
    const decipher = createDecipheriv("aes-256-gcm", planKey, nonce, { authTagLength: TAG_BYTES });
    const plain = decipher.setAuthTag(sealed.subarray(-TAG_BYTES)).update(sealed.subarray(NONCE_BYTES, -TAG_BYTES));
    return fromBinary(BackedUpPlanSchema, Buffer.concat([plain, decipher.final()]));
  } catch {
    const message = `the plan in ${name} was not sealed with the backup's passphrase`;
    throw new KkError({ code: "credentials-invalid", message, remedy: "Use another backup." });
  }
}

async function keysOf(passphrase: string, salt: Buffer): Promise<BackupKeys> {
  const secret = await deriveKey(passphrase, salt);
  const keyFor = (purpose: string): Buffer => Buffer.from(hkdfSync("sha256", secret, salt, purpose, KEY_BYTES));
  const privateKey = createPrivateKey({
    key: Buffer.concat([DER.private, keyFor("file")]),
    format: "der",
    type: "pkcs8",
  });
  const publicKey = rawOf(createPublicKey(privateKey));
  return { salt, publicKey, privateKey, planKey: keyFor("plan"), planNonceKey: keyFor("plan nonce") };
}

function fileKey(privateKey: KeyObject, other: Uint8Array, preamble: Buffer): Buffer {
  const publicKey = createPublicKey({ key: Buffer.concat([DER.public, other]), format: "der", type: "spki" });
  return Buffer.from(hkdfSync("sha256", diffieHellman({ privateKey, publicKey }), preamble, "body", KEY_BYTES));
}

function rawOf(publicKey: KeyObject): Buffer {
  return publicKey.export({ format: "der", type: "spki" }).subarray(-KEY_BYTES);
}

function readRange(path: string, start: number, length: number): Promise<Buffer> {
  return buffer(createReadStream(path, { start, end: start + length - 1 }));
}
