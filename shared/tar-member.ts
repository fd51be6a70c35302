import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import { buffer } from "node:stream/consumers";
import { createGunzip } from "node:zlib";
import { extract } from "tar-stream";

/** The first file of a .tar.gz whose path matches. */
export async function readTarMember(archive: string, path: RegExp): Promise<Buffer | undefined> {
  const entries = extract();
  pipeline(createReadStream(archive), createGunzip(), entries as unknown as NodeJS.WritableStream, () => {});
  for await (const entry of entries) {
    if (entry.header.type === "file" && path.test(entry.header.name)) return buffer(entry as AsyncIterable<Buffer>);
    entry.resume();
  }
  return undefined;
}
