import { createPrivateKey, createPublicKey, type KeyObject, sign, verify } from "node:crypto";
import { KkError } from "../../../shared/errors.ts";
import { readNamed, whyUnreadable } from "../../plan-files/files.ts";
import { readField } from "../../plan-files/named-inputs.ts";
import type { LoadedPlan } from "../../plan-files/read-plan.ts";

const MOST_KEY_BYTES = 1024 * 1024;
const MAKE_KEYS =
  "Make a pair with `openssl genpkey -algorithm ed25519 -out KEY` and `openssl pkey -in KEY -pubout -out KEY.pub`.";

export async function readSigningKey(path: string): Promise<KeyObject> {
  const key = await readKeyFile(path);
  return parseKey(path, "private", () =>
    createPrivateKey({ key, passphrase: process.env.KKCTL_SIGN_PASSPHRASE ?? "" }),
  );
}

/** The keys that must each have signed a bundle: the one at `path`, and the plan's. */
export async function trustedKeys(path: string | undefined, loaded?: LoadedPlan): Promise<KeyObject[]> {
  const keys = path === undefined ? [] : [parsePublicKey(await readKeyFile(path), path)];
  const value = loaded?.plan.spec.bundle.publicKey;
  if (!loaded || value === undefined) return keys;
  return [...keys, parsePublicKey(await readField(loaded, ["bundle", "publicKey"], value), "bundle.publicKey")];
}

function parsePublicKey(pem: string, origin: string): KeyObject {
  return parseKey(origin, "public", () => createPublicKey(pem));
}

export function signManifest(manifest: Uint8Array, key: KeyObject): Buffer {
  return sign(hashFor(key), manifest, key);
}

/** Throws unless the manifest, which holds every entry's digest, was signed by the key's owner. */
export function requireSignature(
  file: string,
  manifest: Uint8Array,
  signature: Buffer | undefined,
  key: KeyObject,
): void {
  if (signature && verify(hashFor(key), manifest, key, signature)) return;
  throw new KkError({
    code: "bundle-untrusted",
    message: signature ? `the signature of ${file} does not match the key` : `${file} is not signed`,
    remedy: "Use a bundle that was exported with --sign and this key's private half.",
  });
}

function hashFor({ asymmetricKeyType }: KeyObject): string | undefined {
  return asymmetricKeyType === "ed25519" ? undefined : "sha256";
}

function parseKey(origin: string, half: "private" | "public", parse: () => KeyObject): KeyObject {
  let cause: unknown;
  try {
    const key = parse();
    if (["ed25519", "ec", "rsa"].includes(key.asymmetricKeyType ?? "")) return key;
  } catch (caught) {
    cause = caught;
  }
  const message = `${origin} is not an Ed25519, ECDSA or RSA ${half} key in PEM`;
  const locked = half === "private" ? " An encrypted key needs KKCTL_SIGN_PASSPHRASE." : "";
  throw new KkError({ code: "input-unreadable", message, remedy: MAKE_KEYS + locked }, { cause });
}

function readKeyFile(path: string): Promise<string> {
  return readNamed(path, MOST_KEY_BYTES).then(String, (caught: unknown) => {
    throw new KkError({ code: "input-unreadable", message: whyUnreadable(path, caught), remedy: MAKE_KEYS });
  });
}
