import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { buffer } from "node:stream/consumers";
import { createInflateRaw } from "node:zlib";

// The local header of a zip file's first member.
const ZIP = { signature: 0x04034b50, length: 30, method: 8, nameLength: 26, extraLength: 28 };
const DEFLATE = 8;

/**
 * A snapshot's bytes, out of the zip file that k3s makes of one if it is that. k3s is not given the zip file, as many
 * of its releases cannot open one by its full path. The snapshot has a checksum of its own, which the coordinator checks.
 */
export async function* readSnapshotFile(path: string): AsyncIterable<Uint8Array> {
  const header = await buffer(createReadStream(path, { end: ZIP.length - 1 }));
  if (header.length < ZIP.length || header.readUInt32LE() !== ZIP.signature) return yield* createReadStream(path);
  if (header.readUInt16LE(ZIP.method) !== DEFLATE)
    throw new Error("k3s did not make this zip file, so unpack it first");
  const start = ZIP.length + header.readUInt16LE(ZIP.nameLength) + header.readUInt16LE(ZIP.extraLength);
  yield* pipeline(createReadStream(path, { start }), createInflateRaw(), () => {});
}
