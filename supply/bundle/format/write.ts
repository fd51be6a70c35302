import { createHash, type KeyObject } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { appendAll } from "../../../shared/blobs/append-all.ts";
import { diskError } from "../../../shared/blobs/blob-store.ts";
import { type Content, digestOf, hexOf } from "../../../shared/blobs/digest.ts";
import { type TarEntry, tarOf } from "../../../shared/blobs/tar.ts";
import { KkError } from "../../../shared/errors.ts";
import { CHECKSUM_PATH, type Entry, MANIFEST_PATH, type Manifest, SIGNATURE_PATH } from "./manifest.ts";
import { signManifest } from "./signature.ts";

export interface WriteOptions {
  readonly open: (entry: Entry) => Content;
  /** Whether this command has already checked the entry's content against its digest. */
  readonly isChecked?: (entry: Entry) => boolean;
  /** Called if an entry's content turns out not to have its digest, before the write fails. */
  readonly discard: (entry: Entry) => Promise<void>;
  readonly signingKey?: KeyObject;
  readonly signal?: AbortSignal;
  readonly onBytes?: (written: number) => void;
}

/** Writes a bundle and gives its id. The file gets its name only once it is whole and synced. */
export async function writeBundle(file: string, manifest: Manifest, options: WriteOptions): Promise<string> {
  const bytes = Buffer.from(`${JSON.stringify(manifest, undefined, 2)}\n`);
  const id = digestOf(bytes);
  const small = (path: string, content: Buffer): TarEntry => ({ path, size: content.length, open: () => [content] });
  const entries: TarEntry[] = [
    small(MANIFEST_PATH, bytes),
    small(CHECKSUM_PATH, checksumLine(id)),
    ...(options.signingKey ? [small(SIGNATURE_PATH, signManifest(bytes, options.signingKey))] : []),
    ...manifest.entries
      .filter(({ inBase }) => !inBase)
      .map((entry) => ({
        ...entry,
        open: (): Content => (options.isChecked?.(entry) ? options.open(entry) : checked(entry, options)),
      })),
  ];

  const partial = `${file}.partial`;
  const local = (caught: unknown): never => {
    throw diskError(file, caught);
  };
  try {
    await rm(partial, { force: true }).catch(local);
    const output = await open(partial, "wx", 0o644).catch(local);
    try {
      let written = 0;
      const onChunk = (chunk: Uint8Array): void => {
        options.signal?.throwIfAborted();
        written += chunk.length;
        options.onBytes?.(written);
      };
      await appendAll(output, tarOf(entries), { onChunk, explain: (caught) => diskError(file, caught) });
    } finally {
      await output.close();
    }
    await rename(partial, file).catch(local);
  } finally {
    await rm(partial, { force: true }).catch(() => {});
  }
  return id;
}

export function checksumLine(id: string): Buffer {
  return Buffer.from(`${hexOf(id)}  ${MANIFEST_PATH}\n`);
}

/** Passes content on while checking its digest. A cache can be damaged, and that is costly to find out at the site. */
async function* checked(entry: Entry, { open, discard }: WriteOptions): AsyncIterable<Uint8Array> {
  const hash = createHash("sha256");
  for await (const chunk of open(entry)) {
    hash.update(chunk);
    yield chunk;
  }
  if (`sha256:${hash.digest("hex")}` === entry.digest) return;
  await discard(entry);
  const message = `the local copy of ${entry.path} no longer has its digest`;
  throw new KkError({ code: "digest-mismatch", message, remedy: "Run the export again, which fetches it again." });
}
