import { posix } from "node:path";

/** Large enough for any publisher's list of checksums. */
export const CHECKSUM_FILE_LIMIT = 1024 * 1024;

/** The digest of `key`'s file in a bare checksum or in `sha256sum` lines, which may be inside a PGP signature. */
export function digestIn(checksums: string, key: string): string | undefined {
  const entries = [...checksums.matchAll(/^[ \t]*([0-9a-f]{64})(?:[ \t]+\*?(\S+))?[ \t]*\r?$/gim)];
  const named = entries.find(([, , name]) => name !== undefined && posix.basename(name) === posix.basename(key));
  const [only] = entries.length === 1 ? entries : [];
  const hex = (named ?? (only?.[2] === undefined || only[2] === "-" ? only : undefined))?.[1];
  return hex && `sha256:${hex.toLowerCase()}`;
}
