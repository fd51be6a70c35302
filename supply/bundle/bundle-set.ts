import type { KeyObject } from "node:crypto";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import type { LocalBlob } from "../../shared/blobs/chunks.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import { type ImageRef, parseImageRef, storedName } from "../../shared/registry/reference.ts";
import { blobsOf, type ImageTree, loadTree } from "../images/tree.ts";
import { Meter } from "../progress.ts";
import { type Bundle, verifyBundle } from "./format/read.ts";
import { damaged } from "./format/refusals.ts";
import { isArtifact, mayBeArtifact, openArtifact } from "./kubekey/artifact.ts";

export interface SetImage {
  readonly source: ImageRef;
  readonly tree: ImageTree;
}

/** Several verified bundles, read as one. Where two hold the same name, the one exported later wins. */
export interface BundleSet {
  /** The bundles, oldest first. */
  readonly bundles: readonly Bundle[];
  readonly blobs: ReadonlyMap<string, LocalBlob>;
  /** The images, by the name under which containerd would store their source. */
  readonly images: ReadonlyMap<string, SetImage>;
  /** The versions that they have, by the field that takes each where a plan leaves it open. */
  readonly defaults: Readonly<Record<string, string>>;
}

/** Opens a bundle or a KubeKey artifact. With `afresh`, an artifact is read whole even if the cache has its files. */
export async function openBundle(file: string, keys: readonly KeyObject[], afresh = false): Promise<Bundle> {
  const meter = new Meter();
  if (!(await mayBeArtifact(file)))
    return meter.track(`checking ${file}`, 0, (onBytes) => verifyBundle(file, { keys, onBytes }));
  const artifact = await meter.track(`unpacking ${file}`, 0, (onBytes) =>
    openArtifact(file, keys, { onBytes, afresh }),
  );
  for (const flaw of artifact.flaws) meter.note(`warning: leaving out a part of ${file}: ${flaw}`);
  return artifact;
}

/** Verifies every byte of the bundles, and that each of `keys` has signed them, and indexes what they hold. */
export async function openBundles(files: readonly string[], keys: readonly KeyObject[]): Promise<BundleSet> {
  const bundles: Bundle[] = [];
  for (const file of files) bundles.push(await openBundle(file, keys));
  return setOf(bundles);
}

/** Indexes what bundles hold. */
export async function setOf(given: readonly Bundle[]): Promise<BundleSet> {
  // An artifact's date is only that of its file.
  const dateOf = (bundle: Bundle): number => (isArtifact(bundle) ? 0 : Date.parse(bundle.manifest.created));
  const bundles = given.toSorted((a, b) => dateOf(a) - dateOf(b));
  const blobs = new Map(bundles.flatMap((bundle) => [...bundle.blobs]));
  const listed = new Set(bundles.flatMap(({ manifest }) => manifest.entries.map(({ digest }) => digest)));

  const images = new Map<string, SetImage>();
  for (const { file, manifest } of bundles) {
    for (const { source: name, digest } of manifest.images) {
      const read = (wanted: string): Promise<Buffer> => {
        const blob = blobs.get(wanted);
        if (!blob) throw damaged(file, `${name} lacks ${wanted}`);
        return buffer(Readable.from(blob.open()));
      };
      const tree = await loadTree(digest, {
        manifest: read,
        configuration: (blob) => read(blob.digest),
        wants: (child) => blobs.has(child.digest),
      }).catch((caught: unknown) => {
        throw caught instanceof HttpFailure ? damaged(file, `${name}: ${caught.message}`) : caught;
      });
      const lacking = blobsOf(tree).find((blob) => !listed.has(blob.digest));
      if (lacking) throw damaged(file, `${name} lacks ${lacking.digest}`);
      const source = parseImageRef(name);
      images.set(storedName(source), { source, tree });
    }
  }
  return { bundles, blobs, images, defaults: Object.assign({}, ...bundles.map(({ manifest }) => manifest.defaults)) };
}
