import { existsSync } from "node:fs";
import { copyFile, link, mkdir } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pack } from "tar-stream";
import { hexOf, type StoredImage, storeImage, storeIndex } from "../oci.ts";
import { put } from "../shell.ts";

export interface TinyImageOptions {
  /** One gives a manifest, several an index. The default is amd64. */
  architectures?: string[];
  /** An index even for one architecture. */
  index?: boolean;
  /** By path. The default is one file that holds the image's name. */
  files?: Record<string, string | Buffer>;
}

export async function storeTinyImage(folder: string, name: string, options: TinyImageOptions): Promise<StoredImage> {
  const { architectures = ["amd64"], index = architectures.length > 1, files = { name } } = options;
  const images = [];
  for (const architecture of architectures) {
    const archive = pack();
    for (const [path, content] of Object.entries({ architecture, ...files })) {
      archive.entry({ name: path, mtime: new Date(0) }, content);
    }
    archive.finalize();
    images.push(await storeImage(folder, await buffer(archive), architecture));
  }
  return !index && images[0] ? images[0] : storeIndex(folder, images);
}

/** Links an image into distribution's storage as `repository:tag`. That is instant, and needs no login. */
export async function addToStorage(storage: string, name: string, folder: string, image: StoredImage): Promise<string> {
  const [repository = "", tag = "latest"] = name.split(":");
  const root = join(storage, "docker/registry/v2");
  const putLink = (path: string, digest: string): Promise<void> =>
    put(join(root, "repositories", repository, path, "link"), digest);

  for (const blob of [...image.blobs, ...image.manifests]) {
    const hex = hexOf(blob);
    const dir = join(root, "blobs/sha256", hex.slice(0, 2), hex);
    const [from, to] = [join(folder, hex), join(dir, "data")];
    await mkdir(dir, { recursive: true });
    if (!existsSync(to)) await link(from, to).catch(() => (existsSync(to) ? undefined : copyFile(from, to)));
    await putLink(`${image.blobs.includes(blob) ? "_layers" : "_manifests/revisions"}/sha256/${hex}`, blob.digest);
  }
  const [top] = image.manifests;
  if (!top) throw new Error(`${name} has no manifest`);
  await putLink(`_manifests/tags/${tag}/index/sha256/${hexOf(top)}`, top.digest);
  await putLink(`_manifests/tags/${tag}/current`, top.digest);
  return top.digest;
}
