import { posix } from "node:path";
import { type Duplex, Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { create } from "@bufbuild/protobuf";
import { CHUNK_BYTES } from "../../../shared/blobs/blob-store.ts";
import { measure } from "../../../shared/blobs/digest.ts";
import { lastOfEach } from "../../../shared/collections.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import { BlobSchema } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Archive } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import { someOf } from "../../../shared/words.ts";
import type { ReadHost } from "../../host/host.ts";
import type { ActContext, Difference, ObserveContext, Resource } from "../resource.ts";

const MOST_NAMED = 3;

interface Unpacked {
  readonly path: string;
  readonly digest: string;
  readonly mode: number;
}

/** The archive's list of files. It is kept in the ledger, so that drift shows without the archive. */
interface Manifest {
  readonly digest: string;
  readonly destination: string;
  readonly files: readonly Unpacked[];
}

interface ArchiveState {
  /** The files that differ from the archive. Absent if this archive has not been unpacked here. */
  readonly drifted?: readonly string[];
}

/** The resource for the files of a gzipped tar, unpacked into a folder. */
export const archive: Resource<Archive, ArchiveState> = {
  filesOnly: true,

  async observe(
    { blob, destination }: Archive,
    { host, owned }: ObserveContext<Archive, ArchiveState>,
  ): Promise<ArchiveState> {
    const manifest = owned?.memo as Manifest | undefined;
    if (!manifest || manifest.digest !== blob?.digest || manifest.destination !== destination) return {};
    return { drifted: await differing(host, manifest.files) };
  },

  compare({ destination }: Archive, { drifted }: ArchiveState): Difference | undefined {
    if (!drifted) return { summary: `unpack an archive into ${destination}` };
    if (drifted.length === 0) return undefined;
    return { summary: `unpack ${someOf(drifted, MOST_NAMED)} again` };
  },

  async apply(
    { blob = create(BlobSchema), destination }: Archive,
    _state: ArchiveState,
    context: ActContext,
  ): Promise<void> {
    const { host, signal } = context;
    const open = (): Readable => context.openBlob(blob);
    // The whole archive is checked before anything is written. Of two members with one name, the last counts.
    const members: Unpacked[] = [];
    await visitMembers(
      open(),
      async ({ name, mode, content }) => {
        const path = posix.join(destination, name);
        await checkInside(host, destination, path);
        members.push({ path, mode, digest: (await measure(content)).digest });
      },
      signal,
    );
    const files = lastOfEach(members, (member) => member.path);

    await context.restoreExcept(files.map(({ path }) => path));
    const due = new Set(await differing(host, files));
    const toWrite = new Set(files.filter(({ path }) => due.has(path)));
    const remaining = members.values();
    if (toWrite.size > 0) {
      await visitMembers(
        open(),
        async ({ mode, content }) => {
          const member = remaining.next().value;
          if (!member || !toWrite.has(member)) return;
          await context.files.write(member.path, content, { mode, uid: 0, gid: 0, digest: member.digest });
        },
        signal,
      );
    }
    context.remember({ digest: blob.digest, destination, files } satisfies Manifest);
  },
};

async function differing(host: ReadHost, files: readonly Unpacked[]): Promise<string[]> {
  const paths: string[] = [];
  for (const { path, digest, mode } of files) {
    const info = await host.describe(path);
    if (info?.mode !== mode || info.uid !== 0 || info.digest !== digest) paths.push(path);
  }
  return paths;
}

async function checkInside(host: ReadHost, destination: string, path: string): Promise<void> {
  const real = await host.realPath(path);
  if (real.startsWith(posix.join(await host.realPath(destination), "/"))) return;
  throw new KkError({
    code: "path-conflict",
    message: `${path} leads out of ${destination}, to ${real}`,
    remedy: "Remove that symbolic link on the node.",
  });
}

/** A regular file in an archive. */
export interface Member {
  /** Its path, which is relative and has no `..` in it. */
  readonly name: string;
  readonly mode: number;
  readonly content: Readable;
}

/** Visits the regular files of a tar in turn. A visitor reads a member to its end or not at all. */
export async function visitMembers(
  archive: Readable,
  visit: (member: Member) => Promise<void>,
  signal: AbortSignal,
  decoder: Duplex = createGunzip({ chunkSize: CHUNK_BYTES }),
): Promise<void> {
  const { extract } = await import("tar-stream");
  const entries = extract();
  const feeding = pipeline(archive, decoder, entries, { signal });
  feeding.catch(() => {}); // it also fails the loop below
  let visiting = false;
  try {
    for await (const entry of entries) {
      const { name, type, mode = 0o644 } = entry.header;
      const safeName = checkName(name);
      if (type === "file" || type === "contiguous-file") {
        visiting = true;
        // Set-id bits are dropped, as every file becomes root's.
        await visit({
          name: safeName,
          mode: mode & 0o777,
          content: Readable.from(explained(entry), { objectMode: false }),
        });
        visiting = false;
      }
      entry.resume();
    }
    await feeding;
  } catch (caught) {
    signal.throwIfAborted();
    throw visiting ? caught : unreadable(caught);
  }
}

async function* explained(entry: AsyncIterable<unknown>): AsyncIterable<unknown> {
  try {
    yield* entry;
  } catch (caught) {
    throw unreadable(caught);
  }
}

function checkName(name: string): string {
  if (!name.startsWith("/") && !name.split("/").includes("..") && !name.includes("\0")) return posix.normalize(name);
  const message = `the archive has a path that leaves its destination: ${JSON.stringify(name)}`;
  throw new KkError({ code: "blob-invalid", message, remedy: "Use an archive whose paths are relative." });
}

function unreadable(caught: unknown): KkError {
  if (caught instanceof KkError) return caught;
  const message = `the archive is not a whole gzipped tar: ${messageOf(caught)}`;
  return new KkError({ code: "blob-invalid", message, remedy: "Check the file at its source." }, { cause: caught });
}

/** Lists the files of an archive that has been unpacked, from the memo of its ledger entry. */
export function unpackedFiles(memo: unknown): readonly { readonly path: string }[] {
  return (memo as Manifest | undefined)?.files ?? [];
}
