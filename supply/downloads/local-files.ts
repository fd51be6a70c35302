import { createReadStream } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import type { Artifact } from "../../compile/core/artifact.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { pinOf, requirePinned } from "../../plan/pins.ts";
import { CHUNK_BYTES } from "../../shared/blobs/blob-store.ts";
import type { LocalBlob } from "../../shared/blobs/chunks.ts";
import { CHECKSUM_FILE_LIMIT, type Content, digestIn, type Measured, measure } from "../../shared/blobs/digest.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { KkError, systemCode } from "../../shared/errors.ts";
import { type Blob, BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { readInput, regularFile } from "../../shared/input-file.ts";
import { blobFolder, kkctlHome } from "../../shared/product.ts";
import { whyUnreadable } from "../plan-files/files.ts";

/** A file's times can be too coarse to show a change that was made this soon after the last. */
const SETTLE_MS = 2000;

/** Finds an artifact in a downloads folder. It counts only if the plan pins it or its checksum lies beside it. */
export async function artifactInFolder(
  folder: string,
  { key, checksumKey, unpublishedChecksum }: Artifact,
  plan: Plan,
): Promise<LocalBlob | undefined> {
  const [path, checksumPath] = [join(folder, key), join(folder, checksumKey)];
  const info = await regularFile(path).catch(unlessMissing(path));
  if (info === undefined) return undefined;
  if (pinOf(plan, key)) {
    // The file itself is hashed. A coordinator that has other content under the pin's digest would never ask for this
    // file.
    const file = await localFile(path);
    requirePinned(plan, key, file.digest, `in ${folder}`);
    return file;
  }
  const checksums = await readInput(checksumPath, CHECKSUM_FILE_LIMIT).catch(unlessMissing(checksumPath));
  if (checksums === undefined && !unpublishedChecksum?.digest) return undefined;
  const digest = checksums === undefined ? unpublishedChecksum?.digest : digestIn(checksums.toString(), key);
  if (digest) return { name: path, digest, size: info.size, open: () => contentOf(path) };
  const message = `${checksumPath} holds no SHA-256 for ${path}`;
  throw new KkError({ code: "input-unreadable", message, remedy: `Replace it with https://${checksumKey}.` });
}

/** The releases under a publisher's path in a downloads folder, without their `v`. */
export async function versionsInFolder(folder: string, key: string): Promise<string[]> {
  const path = join(folder, key);
  const names = (await readdir(path).catch(unlessMissing(path))) ?? [];
  return names.flatMap((name) => /^v(\d+\.\d+\.\d+(?:-[a-z]+\.\d+)?)$/.exec(name)?.[1] ?? []);
}

/** Hashes a file, unless `memo` has seen it as it is now. */
export async function localFile(
  path: string,
  memo = new DigestMemo(join(blobFolder(kkctlHome()), "digests")),
): Promise<LocalBlob> {
  const info = await regularFile(path).catch((caught: unknown) => {
    throw unreadable(path, caught);
  });
  const state = JSON.stringify([path, info.dev, info.ino, info.size, info.mtimeMs, info.ctimeMs]);
  const open = (): Content => contentOf(path);
  const remembered = await memo.get(state);
  if (remembered) return { name: path, digest: remembered, size: info.size, open };
  const settled = Date.now() - info.ctimeMs > SETTLE_MS;
  const measured = await measure(open());
  if (settled) await memo.set(state, measured.digest);
  return { name: path, ...measured, open };
}

export function blobMessage({ digest, size }: Measured): Blob {
  return create(BlobSchema, { digest, size: BigInt(size) });
}

async function* contentOf(path: string): AsyncIterable<Uint8Array> {
  try {
    yield* createReadStream(path, { highWaterMark: CHUNK_BYTES });
  } catch (caught) {
    throw unreadable(path, caught);
  }
}

function unlessMissing(path: string): (caught: unknown) => undefined {
  return (caught) => {
    if (systemCode(caught) === "ENOENT") return undefined;
    throw unreadable(path, caught);
  };
}

function unreadable(path: string, cause: unknown): KkError {
  const message = whyUnreadable(path, cause);
  return new KkError({ code: "input-unreadable", message, remedy: "Check the path and its permissions." }, { cause });
}
