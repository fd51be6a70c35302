import { createHash } from "node:crypto";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { put } from "./shell.ts";

export interface Descriptor {
  mediaType: string;
  digest: string;
  size: number;
  platform?: { os: string; architecture: string };
  annotations?: Record<string, string>;
}

/** An image or index whose blobs lie in one folder, each named by its digest's hex. */
export interface StoredImage {
  /** The manifest or the index comes first. */
  manifests: Descriptor[];
  blobs: Descriptor[];
}

const OCI = "application/vnd.oci.image";
const digestOf = (content: Uint8Array): string => `sha256:${createHash("sha256").update(content).digest("hex")}`;
export const hexOf = ({ digest }: Descriptor): string => digest.slice("sha256:".length);

export async function storeBlob(folder: string, mediaType: string, content: Buffer): Promise<Descriptor> {
  const descriptor = { mediaType, digest: digestOf(content), size: content.length };
  await put(join(folder, hexOf(descriptor)), content);
  return descriptor;
}

export function storeDocument(folder: string, mediaType: string, fields: object): Promise<Descriptor> {
  return storeBlob(folder, mediaType, Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType, ...fields })));
}

/** Stores an image of one layer, the given tar archive. */
export async function storeImage(
  folder: string,
  tar: Uint8Array,
  architecture: string,
  config: { Entrypoint?: string[]; Cmd?: string[] } = {},
): Promise<StoredImage> {
  const platform = { os: "linux", architecture };
  const settings = JSON.stringify({
    ...platform,
    config: { Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"], ...config },
    rootfs: { type: "layers", diff_ids: [digestOf(tar)] },
  });
  const layer = await storeBlob(folder, `${OCI}.layer.v1.tar+gzip`, gzipSync(tar, { level: 1 }));
  const configBlob = await storeBlob(folder, `${OCI}.config.v1+json`, Buffer.from(settings));
  const manifest = await storeDocument(folder, `${OCI}.manifest.v1+json`, { config: configBlob, layers: [layer] });
  return { manifests: [{ ...manifest, platform }], blobs: [configBlob, layer] };
}

export async function storeIndex(folder: string, images: StoredImage[]): Promise<StoredImage> {
  const manifests = images.flatMap((image) => image.manifests);
  const index = await storeDocument(folder, `${OCI}.index.v1+json`, { manifests });
  return { manifests: [index, ...manifests], blobs: images.flatMap((image) => image.blobs) };
}
