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
