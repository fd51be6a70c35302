import { createHash, hash as hashOnce } from "node:crypto";
import { posix } from "node:path";
import { KkError } from "../errors.ts";

export type Content = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/** Content by its SHA-256 and length. */
export interface Measured {
  readonly digest: string;
  readonly size: number;
}

export const DIGEST_PATTERN = /^sha256:[0-9a-f]{64}$/;

/** The most bytes to read of a checksum file. It is enough for any publisher's list. */
export const CHECKSUM_FILE_LIMIT = 1024 * 1024;

/** The hex part of a digest. Digests come from the network and end up in paths, so a malformed one is refused. */
export function hexOf(digest: string): string {
  if (DIGEST_PATTERN.test(digest)) return digest.slice("sha256:".length);
  const message = `${JSON.stringify(digest.slice(0, 80))} is not a SHA-256 digest`;
  throw new KkError({ code: "usage", message, remedy: "Write sha256: and 64 hex digits." });
}

export function digestOf(bytes: Uint8Array | string): string {
  return `sha256:${hashOnce("sha256", bytes)}`;
}

export async function measure(content: Content): Promise<Measured> {
  const hash = createHash("sha256");
  let size = 0;
  for await (const chunk of content) {
    hash.update(chunk);
    size += chunk.length;
  }
  return { digest: `sha256:${hash.digest("hex")}`, size };
}

/** The digest of `key`'s file in a bare checksum or in `sha256sum` lines, which may be inside a PGP signature. */
export function digestIn(checksums: string, key: string): string | undefined {
  const entries = [...checksums.matchAll(/^[ \t]*([0-9a-f]{64})(?:[ \t]+\*?(\S+))?[ \t]*\r?$/gim)];
  const named = entries.find(([, , name]) => name !== undefined && posix.basename(name) === posix.basename(key));
  const [only] = entries.length === 1 ? entries : [];
  const hex = (named ?? (only?.[2] === undefined || only[2] === "-" ? only : undefined))?.[1];
  return hex && `sha256:${hex.toLowerCase()}`;
}
