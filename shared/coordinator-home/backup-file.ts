import { createCipheriv, createDecipheriv, randomBytes, scrypt } from "node:crypto";
import { text } from "node:stream/consumers";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { KkError, messageOf } from "../errors.ts";
import { BackupSchema, type StateEntry, StateKind } from "../gen/kkctl/v1/access_pb.ts";
import { readInput, UnfitInput } from "../input-file.ts";
import { SHORTEST_PASSPHRASE } from "../product.ts";
import { type Keys, parseKeys } from "./keys.ts";

// The file is this line, a salt, a nonce, the AES-256-GCM ciphertext of a Backup message, and its tag.
const MAGIC = Buffer.from("kkctl backup 1\n");
const SALT_BYTES = 16;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const SCRYPT = { N: 2 ** 17, r: 8, p: 1, maxmem: 256 * 1024 * 1024 };

export interface OpenedBackup {
  readonly keys: Keys;
  readonly entries: readonly StateEntry[];
}

export async function sealBackup(entries: StateEntry[], passphrase: string): Promise<Buffer> {
  requireLongPassphrase(passphrase);
  const [salt, nonce] = [randomBytes(SALT_BYTES), randomBytes(NONCE_BYTES)];
  const cipher = createCipheriv("aes-256-gcm", await deriveKey(passphrase, salt), nonce).setAAD(MAGIC);
  const body = cipher.update(toBinary(BackupSchema, create(BackupSchema, { entries })));
  return Buffer.concat([MAGIC, salt, nonce, body, cipher.final(), cipher.getAuthTag()]);
}

export function requireLongPassphrase(passphrase: string): void {
  if (passphrase.length >= SHORTEST_PASSPHRASE) return;
  const remedy = `Use ${SHORTEST_PASSPHRASE} characters or more: the backup holds the keys to every node.`;
  throw new KkError({ code: "credentials-invalid", message: "the passphrase is too short", remedy });
}

export async function readBackup(path: string, passphrase: string): Promise<OpenedBackup> {
  const file = await readNamed(path);
  if (!file.subarray(0, MAGIC.length).equals(MAGIC)) {
    const message = `${path} is not a backup that this kkctl can read`;
    throw new KkError({ code: "input-unreadable", message, remedy: "Name a file from `kkctl state backup`." });
  }
  const nonceAt = MAGIC.length + SALT_BYTES;
  const bodyAt = nonceAt + NONCE_BYTES;
  const key = await deriveKey(passphrase, file.subarray(MAGIC.length, nonceAt));
  let plain: Buffer;
  try {
    const decipher = createDecipheriv("aes-256-gcm", key, file.subarray(nonceAt, bodyAt), { authTagLength: TAG_BYTES })
      .setAAD(MAGIC)
      .setAuthTag(file.subarray(-TAG_BYTES));
    plain = Buffer.concat([decipher.update(file.subarray(bodyAt, -TAG_BYTES)), decipher.final()]);
  } catch {
    const message = `the passphrase is wrong, or ${path} is damaged`;
    throw new KkError({ code: "credentials-invalid", message, remedy: "Check both." });
  }
  const { entries } = fromBinary(BackupSchema, plain);
  const keys = entries.find(({ kind }) => kind === StateKind.KEYS)?.data ?? [];
  return { keys: parseKeys(Buffer.from(keys).toString(), path), entries };
}

/** Reads the backup's passphrase from a file (`-` is standard input), or else from $KKCTL_PASSPHRASE. */
export async function readPassphrase(path: string | undefined): Promise<string> {
  const content = path && (path === "-" ? await text(process.stdin) : (await readNamed(path)).toString());
  const passphrase = content?.replace(/\r?\n$/, "") ?? process.env.KKCTL_PASSPHRASE;
  if (passphrase) return passphrase;
  const remedy = "Name a file that holds it with --passphrase-file, or export KKCTL_PASSPHRASE.";
  throw new KkError({ code: "input-unreadable", message: "the backup's passphrase is unset or empty", remedy });
}

function readNamed(path: string): Promise<Buffer> {
  return readInput(path, Number.POSITIVE_INFINITY).catch((caught: unknown) => {
    const message =
      caught instanceof UnfitInput ? `${path} ${caught.message}` : `cannot read ${path}: ${messageOf(caught)}`;
    throw new KkError({ code: "input-unreadable", message, remedy: "Check the path." });
  });
}

export function deriveKey(passphrase: string, salt: Buffer): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    scrypt(passphrase.normalize("NFC"), salt, 32, SCRYPT, (error, key) => (error ? reject(error) : resolve(key)));
  });
}
