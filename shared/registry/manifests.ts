import { hexOf } from "../blobs/digest.ts";

export const INDEX_TYPES = [
  "application/vnd.oci.image.index.v1+json",
  "application/vnd.docker.distribution.manifest.list.v2+json",
];
export const IMAGE_TYPES = [
  "application/vnd.oci.image.manifest.v1+json",
  "application/vnd.docker.distribution.manifest.v2+json",
];
export const MANIFEST_TYPES = [...INDEX_TYPES, ...IMAGE_TYPES];
export const MOST_MANIFEST_BYTES = 4 * 1024 * 1024;

export const OCI_INDEX = "application/vnd.oci.image.index.v1+json";

export interface NamedImage {
  /** Its full name, such as `docker.io/library/redis:7.2`, since containerd stores it as written. */
  readonly name: string;
  readonly mediaType: string;
  readonly digest: string;
  readonly size: number;
}

export function blobPath(digest: string): string {
  return `blobs/sha256/${hexOf(digest)}`;
}

/** The two files that make a folder of blobs an OCI image layout, by path. */
export function layoutFiles(images: readonly NamedImage[]): Map<string, Buffer> {
  const manifests = images.map(({ name, mediaType, digest, size }) => ({
    mediaType,
    digest,
    size,
    annotations: { "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name },
  }));
  return new Map([
    ["oci-layout", Buffer.from(JSON.stringify({ imageLayoutVersion: "1.0.0" }))],
    ["index.json", Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType: OCI_INDEX, manifests }))],
  ]);
}
