import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { createGzip } from "node:zlib";
import type { BlobStore } from "../../../shared/blobs/blob-store.ts";
import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import { type Measured, measure } from "../../../shared/blobs/digest.ts";
import { DigestMemo } from "../../../shared/blobs/memo.ts";
import { tarOf } from "../../../shared/blobs/tar.ts";
import { PRODUCT_VERSION } from "../../../shared/product.ts";
import { isGzip, kindProblem, startOf } from "../../downloads/file-kind.ts";
import { counted } from "../../progress.ts";
import { membersOf } from "../format/archive.ts";
import { isoAt, pathInArtifact, publishedAt } from "./layout.ts";

/** What an artifact has left in the cache. */
export interface Unpacked {
  /** The files that kkctl can use, by their paths in the artifact. */
  readonly files: readonly (Measured & { readonly path: string })[];
  /** Why others are of no use. */
  readonly flaws: readonly string[];
}

export interface UnpackOptions {
  readonly onBytes: (read: number) => void;
  /** Reads the artifact even if the cache has its files. */
  readonly afresh?: boolean;
}

/** Puts an artifact's files in the cache by their digests, as a compressed tar cannot be read in place. */
export async function unpackArtifact(artifact: LocalBlob, store: BlobStore, options: UnpackOptions): Promise<Unpacked> {
  const listings = new DigestMemo(join(store.folder, "artifacts"));
  const key = `${PRODUCT_VERSION} ${artifact.digest}`;
  const known = options.afresh ? undefined : await listings.get(key);
  if (known && (await store.holds(known))) {
    const earlier: Unpacked = JSON.parse(await readFile(store.path(known), "utf8"));
    if ((await store.missing(earlier.files.map(({ digest }) => digest))).length === 0) return earlier;
  }
  const unpacked = await unpack(artifact, store, options);
  await listings.set(key, (await store.add([Buffer.from(JSON.stringify(unpacked))])).digest);
  return unpacked;
}

async function unpack(artifact: LocalBlob, store: BlobStore, { onBytes }: UnpackOptions): Promise<Unpacked> {
  const files: Unpacked["files"][number][] = [];
  const flaws: string[] = [];
  const gzipped = isGzip(await startOf(artifact.open()));
  for await (const member of membersOf(counted(artifact.open(), onBytes), { gzipped })) {
    const path = member.isFile ? pathInArtifact(member.path) : undefined;
    const published = path === undefined ? undefined : publishedAt(path);
    if (path === undefined || !(published || isoAt(path) || /^(images\/|manifests\.yaml$)/.test(path))) {
      await measure(member.content);
      continue;
    }
    const stored = await store.add(member.content);
    // KubeKey v4 packs whatever a server sent it.
    const flaw = published && kindProblem(await startOf(store.read(stored.digest)), path, published.arch);
    if (flaw) flaws.push(`${path} ${flaw}`);
    else files.push({ path, ...(published?.member ? await archived(stored, published.member, store) : stored) });
  }
  return { files, flaws };
}

/** Packs a program as its publisher does. */
function archived({ digest, size }: Measured, path: string, store: BlobStore): Promise<Measured> {
  const tar = tarOf([{ path, size, executable: true, open: () => store.read(digest) }]);
  return store.add(Readable.from(tar).compose(createGzip({ level: 1 })));
}
