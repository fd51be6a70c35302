import { createReadStream } from "node:fs";
import { pipeline, type Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { createGunzip } from "node:zlib";
import { extract } from "tar-stream";
import { KkError } from "./errors.ts";

/** The first file of a .tar.gz whose path matches. */
export async function readTarMember(archive: string, path: RegExp): Promise<Buffer | undefined> {
  const entries = extract();
  pipeline(createReadStream(archive), createGunzip(), entries as unknown as NodeJS.WritableStream, () => {});
  for await (const entry of entries) {
    if (entry.header.type === "file" && path.test(entry.header.name)) {
      return await buffer(entry as AsyncIterable<Buffer>); // leaving the loop ends the stream
    }
    entry.resume();
  }
  return undefined;
}

/**
 * Streams the first file of a .tar.gz whose path matches. It reads the archive to its end, so a source that checks its
 * digest can fail the stream.
 */
export async function* tarMember(archive: Readable, path: RegExp): AsyncIterable<Buffer> {
  const entries = extract();
  pipeline(archive, createGunzip(), entries as unknown as NodeJS.WritableStream, () => {});
  let found = false;
  for await (const entry of entries) {
    if (found || entry.header.type !== "file" || !path.test(entry.header.name)) {
      entry.resume();
      continue;
    }
    found = true;
    yield* entry as AsyncIterable<Buffer>;
  }
  if (found) return;
  const message = `the archive has no file that matches ${path.source}`;
  throw new KkError({ code: "blob-invalid", message, remedy: "Use the archive that its makers publish." });
}
