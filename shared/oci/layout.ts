import { hexOf } from "../blobs/digest.ts";

export const OCI_INDEX = "application/vnd.oci.image.index.v1+json";

export interface NamedImage {
  /** In full, such as `docker.io/library/redis:7.2`: containerd stores it as written. */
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
