import pLimit from "p-limit";
import { toChunks } from "../../shared/blobs/chunks.ts";
import type { Content, Measured } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import type { CoordinatorService } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Client } from "../../shared/grpc/client.ts";

export type ArtifactClient = Pick<Client<typeof CoordinatorService>, "findMissingArtifacts" | "putArtifact">;

/** Content on the operator's machine. */
export interface LocalBlob extends Measured {
  /** For messages, such as its path. */
  readonly name: string;
  open(): Content;
}

export interface UploadOptions {
  readonly signal?: AbortSignal;
  readonly note?: (line: string) => void;
}

const PARALLEL_UPLOADS = 2;

/** Sends the coordinator those that it lacks. */
export async function uploadMissing(
  client: ArtifactClient,
  blobs: readonly LocalBlob[],
  { signal, note }: UploadOptions = {},
): Promise<void> {
  const byDigest = new Map(blobs.map((blob) => [blob.digest, blob]));
  if (byDigest.size === 0) return;
  const { digests } = await client.findMissingArtifacts({ digests: [...byDigest.keys()] }, { signal });
  const missing = digests.flatMap((digest) => byDigest.get(digest) ?? []);
  if (missing.length > 0)
    note?.(`sending ${missing.length === 1 ? "1 file" : `${missing.length} files`} to the coordinator`);
  if (missing.length === 0) return;
  const { counted, Meter } = await import("../output/meter.ts"); // most applies send nothing
  const meter = new Meter();
  const send = (blob: LocalBlob): Promise<void> =>
    meter.track(`sending ${blob.name}`, blob.size, (onBytes) =>
      upload(client, { ...blob, open: () => counted(blob.open(), onBytes) }, signal),
    );
  const limit = pLimit(PARALLEL_UPLOADS);
  await limit.map(missing, send).finally(limit.clearQueue);
}

async function upload(client: ArtifactClient, blob: LocalBlob, signal: AbortSignal | undefined): Promise<void> {
  try {
    await client.putArtifact(toChunks(blob.digest, blob.open()), { signal });
  } catch (cause) {
    if (!(cause instanceof KkError)) throw cause;
    if (cause.code !== "digest-mismatch") {
      throw new KkError(
        cause.problems.map((found) => ({
          ...found,
          message: `the coordinator did not take ${blob.name}: ${found.message}`,
        })),
        { cause },
      );
    }
    const message = `${blob.name} does not match its checksum: ${cause.message}`;
    throw new KkError({ code: "input-unreadable", message, remedy: "Fetch a whole copy and try again." }, { cause });
  }
}
