import { readFile } from "node:fs/promises";
import * as z from "zod";
import type { BlobStore } from "../../../shared/blobs/blob-store.ts";
import type { Measured } from "../../../shared/blobs/digest.ts";
import { lastOfEach, memoised } from "../../../shared/collections.ts";
import { HttpFailure } from "../../../shared/http/failure.ts";
import { parseObject } from "../../../shared/json.ts";
import { MOST_MANIFEST_BYTES, OCI_INDEX } from "../../../shared/registry/manifests.ts";
import { formatImageRef, parseImageRef } from "../../../shared/registry/reference.ts";
import { InvalidValue } from "../../../shared/values/invalid-value.ts";
import { archesOf, blobsOf, type ImageTree, loadTree } from "../../images/tree.ts";
import type { BundledImage } from "../format/manifest.ts";
import type { Unpacked } from "./unpack.ts";

/** An artifact's images, under KubeKey's names. */
export interface ArtifactImages {
  readonly images: BundledImage[];
  /** All their manifests, configurations and layers. */
  readonly blobs: Measured[];
  readonly flaws: string[];
}

type Named = readonly [name: string, digest: string];

const V3_INDEX = "images/index.json";
const V4_MANIFEST = /^images\/(.+)\/manifests\/([^/]+)$/;
const REF_NAME = "org.opencontainers.image.ref.name";

const ociIndex = z.object({
  manifests: z.array(z.object({ digest: z.string(), annotations: z.record(z.string(), z.string()).optional() })),
});
const tagDigests = z.record(z.string(), z.string());

/** Finds an artifact's images. One that is not whole is left out, as the rest may be all that a site needs. */
export async function imagesIn({ files }: Unpacked, store: BlobStore): Promise<ArtifactImages> {
  const held = new Map<string, Measured>(
    files.filter(({ path }) => path.startsWith("images/")).map(({ digest, size }) => [digest, { digest, size }]),
  );
  const flaws: string[] = [];
  const lacks = (digest: string): InvalidValue => new InvalidValue(`${digest} is missing or damaged`, "");
  const read = async (digest: string): Promise<Buffer> => {
    if ((held.get(digest)?.size ?? Number.POSITIVE_INFINITY) > MOST_MANIFEST_BYTES) throw lacks(digest);
    return readFile(store.path(digest));
  };
  const treeOf = async (digest: string): Promise<ImageTree> => {
    const wants = (child: Measured): boolean => held.has(child.digest);
    const tree = await loadTree(digest, { manifest: read, configuration: (blob) => read(blob.digest), wants });
    const lacking = blobsOf(tree).find((blob) => !wants(blob));
    if (lacking) throw lacks(lacking.digest);
    return tree;
  };

  const byName = new Map<string, string[]>();
  for (const { path, digest } of files) {
    const named = await namesIn(path, digest, async () => parseObject(await readFile(store.path(digest), "utf8")));
    if (!named) flaws.push(`${path} is not a list of images`);
    for (const [name, root] of named ?? []) memoised(byName, name, () => []).push(root);
  }
  const images: BundledImage[] = [];
  for (const [name, digests] of byName) {
    try {
      const trees = await Promise.all(digests.map(treeOf));
      const joined = await indexOf(trees, store);
      if (joined) held.set(joined.digest, joined);
      const tree = joined ? await treeOf(joined.digest) : trees.find((one) => archesOf(one).length > 0);
      if (!tree) continue;
      const { mediaType, digest, size } = tree;
      images.push({
        source: formatImageRef(parseImageRef(name)),
        mediaType,
        digest,
        size,
        architectures: archesOf(tree),
      });
    } catch (caught) {
      if (!(caught instanceof InvalidValue || caught instanceof HttpFailure)) throw caught;
      flaws.push(`the image ${name} cannot be used: ${caught.message}`);
    }
  }
  return { images, blobs: [...held.values()], flaws };
}

/** The images that a file names. It is undefined for a file that should be a list of them, and is not. */
async function namesIn(path: string, digest: string, json: () => Promise<unknown>): Promise<Named[] | undefined> {
  if (path === V3_INDEX) {
    return ociIndex.safeParse(await json()).data?.manifests.flatMap((entry): Named[] => {
      const name = entry.annotations?.[REF_NAME];
      return name === undefined ? [] : [[v3Name(name), entry.digest]];
    });
  }
  const [, repository, file = ""] = V4_MANIFEST.exec(path) ?? [];
  // Windows has no colon in a file's name, so any character may follow `sha256`.
  if (repository === undefined || /^sha256.{1,3}[0-9a-f]{64}$/.test(file)) return [];
  // Up to v4.0.3, a manifest's file has the name of its tag.
  if (file !== "layout") return [[`${repository}:${file}`, digest]];
  const tags = tagDigests.safeParse(await json()).data;
  return tags && Object.entries(tags).map(([tag, root]) => [`${repository}:${tag}`, root]);
}

/** v3 ends each tag with its architecture. Up to v3.1.1 it also wrote `namespace:name:tag`, with no host. */
function v3Name(written: string): string {
  const name = written.replace(/-(amd64|arm64|arm|386|ppc64le|s390x|riscv64|loong64)(-v\d+)?$/, "");
  return name.replace(/^([^/:]+):(?!\d+\/)([^:]+:[^:]+)$/, "docker.io/$1/$2");
}

/**
 * Joins the entries that v3 has for each architecture, if there are several. An image's own configuration says which it
 * is for, since KubeKey also saves an image that has only amd64 under the name for arm64.
 */
async function indexOf(trees: readonly ImageTree[], store: BlobStore): Promise<Measured | undefined> {
  const usable = lastOfEach(
    trees.filter(({ arch }) => arch),
    ({ arch }) => String(arch),
  );
  if (usable.length < 2) return undefined;
  const manifests = usable.map(({ mediaType, digest, size, arch }) => ({
    mediaType,
    digest,
    size,
    platform: { architecture: arch, os: "linux" },
  }));
  return store.add([Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType: OCI_INDEX, manifests }))]);
}
