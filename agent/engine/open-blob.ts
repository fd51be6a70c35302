import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { KkError } from "../../shared/errors.ts";
import type { Blob } from "../../shared/gen/kkctl/v1/common_pb.ts";

/** The stream fails before its end unless the bytes have the blob's digest, so a damaged copy is never installed. */
export function openBlob(blobs: BlobStore, { digest }: Blob): Readable {
  async function* checked(): AsyncIterable<Buffer> {
    if (!(await blobs.has(digest))) throw unusable(`the node does not have the blob ${digest}`);
    const hash = createHash("sha256");
    for await (const chunk of blobs.read(digest)) {
      hash.update(chunk);
      yield chunk;
    }
    if (`sha256:${hash.digest("hex")}` === digest) return;
    await blobs.remove(digest);
    throw unusable(`the node's copy of the blob ${digest} was damaged, and is now deleted`);
  }
  return Readable.from(checked(), { objectMode: false });
}

function unusable(message: string): KkError {
  return new KkError({ code: "blob-invalid", message, remedy: "Apply again, which sends it." });
}
