import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { pack } from "tar-stream";
import type { Content } from "./digest.ts";

export interface TarEntry {
  readonly path: string;
  readonly size: number;
  readonly executable?: boolean;
  open(): Content;
}

/** A tar of regular files, streamed one at a time. The same entries always give the same bytes. */
export async function* tarOf(entries: Iterable<TarEntry>): AsyncIterable<Uint8Array> {
  const archive = pack();
  let failure: { readonly cause: unknown } | undefined;
  async function* contentOf(entry: TarEntry): AsyncIterable<Uint8Array> {
    try {
      yield* entry.open();
    } catch (cause) {
      failure = { cause };
      throw cause;
    }
  }
  const fill = async (): Promise<void> => {
    for (const entry of entries) {
      const header = { name: entry.path, size: entry.size, mode: entry.executable ? 0o755 : 0o644, mtime: new Date(0) };
      await pipeline(Readable.from(contentOf(entry), { highWaterMark: 1 }), archive.entry(header));
    }
    archive.finalize();
  };
  fill().catch((caught: Error) => archive.destroy(caught));
  try {
    yield* archive as AsyncIterable<Uint8Array>;
  } catch (caught) {
    throw failure ? failure.cause : caught;
  }
}
