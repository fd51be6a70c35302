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
}

/** Verifies every byte of the bundles, and that each of `keys` has signed them, and indexes what they hold. */
export async function openBundles(files: readonly string[], keys: readonly KeyObject[]): Promise<BundleSet> {
  const meter = new Meter();
  const bundles: Bundle[] = [];
  for (const file of files) {
    bundles.push(await meter.track(`checking ${file}`, 0, (onBytes) => verifyBundle(file, { keys, onBytes })));
  }
  bundles.sort((a, b) => Date.parse(a.manifest.created) - Date.parse(b.manifest.created));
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
  return { bundles, blobs, images };
}
