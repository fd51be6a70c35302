import type { Artifact } from "../compile/artifact.ts";

const VERSION = "v2.10.29";
export const NATS_RELEASE = `github.com/nats-io/nats-server/releases/download/${VERSION}`;

export function natsArchiveName(platform: string, arch: string): string {
  return `nats-server-${VERSION}-${platform}-${arch}.tar.gz`;
}

/** The pinned release for Linux. */
export function natsArtifact(arch: string): Artifact {
  return { key: `${NATS_RELEASE}/${natsArchiveName("linux", arch)}`, checksumKey: `${NATS_RELEASE}/SHA256SUMS` };
}
