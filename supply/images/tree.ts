import * as z from "zod";
import { DIGEST_PATTERN, digestOf, type Measured } from "../../shared/blobs/digest.ts";
import { lastOfEach } from "../../shared/collections.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import { parseObject } from "../../shared/json.ts";
import { OCI_INDEX } from "../../shared/registry/manifests.ts";
import { ARCHES, type Arch } from "../../shared/values/arch.ts";

const OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json";

const descriptor = z.object({
  mediaType: z.string().default(""),
  digest: z.string().regex(DIGEST_PATTERN),
  size: z.int().nonnegative(),
  urls: z.array(z.string()).nullish(),
  platform: z.object({ os: z.string(), architecture: z.string() }).nullish(),
  annotations: z.record(z.string(), z.string()).nullish(),
});
export type Descriptor = z.output<typeof descriptor>;

const document = z.union([
  z.object({ mediaType: z.string().default(OCI_INDEX), manifests: z.array(descriptor) }),
  z.object({ mediaType: z.string().default(OCI_MANIFEST), config: descriptor, layers: z.array(descriptor).nullish() }),
]);

/** A manifest, or an index with those of its manifests that are wanted. */
export interface ImageTree extends Measured {
  readonly mediaType: string;
  readonly bytes: Buffer;
  /** A manifest's configuration and layers. */
  readonly blobs: readonly Measured[];
  readonly children: readonly ImageTree[];
  /** The entries of an index that were not wanted. */
  readonly leftOut: readonly Descriptor[];
  /** Set for a Linux image of an architecture that kkctl supports. */
  readonly arch?: Arch;
}

export interface TreeSource {
  manifest(digest: string): Promise<Buffer>;
  configuration(blob: Measured): Promise<Buffer>;
  wants(child: Descriptor, siblings: readonly Descriptor[]): boolean;
}

export async function loadTree(
  digest: string,
  source: TreeSource,
  platform?: Descriptor["platform"],
): Promise<ImageTree> {
  const bytes = await source.manifest(digest);
  const { data } = document.safeParse(parseObject(bytes.toString()));
  if (!data) throw new HttpFailure(`${digest} is not an OCI or Docker schema 2 manifest`, { transient: false });
  const self = { digest, size: bytes.length, mediaType: data.mediaType, bytes };
  if ("manifests" in data) {
    const wanted = data.manifests.filter((child) => source.wants(child, data.manifests));
    const children = await allEnded(wanted.map((child) => loadTree(child.digest, source, child.platform)));
    return { ...self, blobs: [], children, leftOut: data.manifests.filter((child) => !wanted.includes(child)) };
  }
  const { os, architecture } = platform ?? parseObject((await source.configuration(data.config)).toString());
  const arch = ARCHES.find((known) => os === "linux" && known === architecture);
  // Windows base layers are fetched from their `urls`, and are in no registry.
  const layers = (data.layers ?? []).filter(
    ({ mediaType, urls }) => !(urls && /foreign|nondistributable/.test(mediaType)),
  );
  const blobs = [data.config, ...layers].map(({ digest, size }) => ({ digest, size }));
  return { ...self, blobs, children: [], leftOut: [], arch };
}

/** A filter that takes the images of these architectures, and their attestations. */
export function wantsArches(arches: readonly string[]): TreeSource["wants"] {
  const isChosen = ({ platform }: Descriptor): boolean =>
    !platform || (platform.os === "linux" && arches.includes(platform.architecture));
  return (child, siblings) => {
    const subject = child.annotations?.["vnd.docker.reference.digest"];
    return subject ? siblings.some((other) => other.digest === subject && isChosen(other)) : isChosen(child);
  };
}

export function manifestsOf(tree: ImageTree): ImageTree[] {
  return [tree, ...tree.children.flatMap(manifestsOf)];
}

export function blobsOf(tree: ImageTree): Measured[] {
  return distinct(manifestsOf(tree).flatMap(({ blobs }) => blobs));
}

export function archesOf(tree: ImageTree): Arch[] {
  return ARCHES.filter((arch) => manifestsOf(tree).some((manifest) => manifest.arch === arch));
}

/** All that containerd reads to run the image on one processor, the root first. */
export function contentFor(tree: ImageTree, arch: Arch): Measured[] {
  if (!archesOf(tree).includes(arch)) return [];
  const { digest, size } = tree;
  return distinct([{ digest, size }, ...tree.blobs, ...tree.children.flatMap((child) => contentFor(child, arch))]);
}

/** Rewrites an index. Each entry is replaced by its value in `entries`, or dropped if it has none. */
export function rewriteIndex(
  index: ImageTree,
  entries: ReadonlyMap<string, Measured>,
): Measured & { readonly bytes: Buffer } {
  const json: { manifests: Measured[] } = JSON.parse(index.bytes.toString());
  if (json.manifests.every(({ digest }) => entries.get(digest)?.digest === digest)) return index;
  const manifests = json.manifests.flatMap((entry) => {
    const kept = entries.get(entry.digest);
    return kept ? [{ ...entry, digest: kept.digest, size: kept.size }] : [];
  });
  const bytes = Buffer.from(JSON.stringify({ ...json, manifests }));
  return { bytes, digest: digestOf(bytes), size: bytes.length };
}

/** Like Promise.all, but nothing is still running when it fails. */
export async function allEnded<Value>(promises: readonly Promise<Value>[]): Promise<Value[]> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}

function distinct(blobs: readonly Measured[]): Measured[] {
  return lastOfEach(blobs, (blob) => blob.digest);
}
