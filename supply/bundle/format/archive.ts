import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { extract } from "tar-stream";
import type { Content } from "../../../shared/blobs/digest.ts";

export const BLOCK = 512;
const READ_BYTES = 1024 * 1024;

export interface Member {
  readonly path: string;
  readonly isFile: boolean;
  readonly size: number;
  /** Where its content starts in the archive. */
  readonly offset: number;
  /** The content, which must be read to its end before the next member is taken. */
  readonly content: AsyncIterable<Buffer>;
}

/** Walks a tar without unpacking it: no member's path is ever used on disk. */
export async function* membersOf(source: string | Content, { gzipped = false } = {}): AsyncIterable<Member> {
  const reader = extract();
  const input =
    typeof source === "string"
      ? createReadStream(source, { highWaterMark: READ_BYTES })
      : Readable.from(source, { objectMode: false });
  // A failure reaches the loop below through the reader.
  (gzipped ? pipeline(input, createGunzip(), reader) : pipeline(input, reader)).catch(() => {});
  try {
    for await (const content of reader) {
      const { name, type, size = 0 } = content.header;
      const stream = content as unknown as AsyncIterable<Buffer> & { readonly offset: number };
      yield { path: name, isFile: type === "file", size, offset: stream.offset + BLOCK, content: stream };
    }
  } finally {
    input.destroy();
  }
}

export function readRange(file: string, offset: number, size: number): AsyncIterable<Buffer> | Buffer[] {
  return size === 0
    ? []
    : createReadStream(file, { start: offset, end: offset + size - 1, highWaterMark: READ_BYTES / 4 });
}
