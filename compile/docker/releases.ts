import type { Arch } from "../../shared/values/arch.ts";
import type { Artifact } from "../core/artifact.ts";

export const DEFAULT_DOCKER = "24.0.9";
export const DEFAULT_CRI_DOCKERD = "0.3.21";

export function dockerArtifact(version: string, arch: Arch): Artifact {
  const machine = { amd64: "x86_64", arm64: "aarch64" }[arch];
  return withoutPublishedChecksum(`download.docker.com/linux/static/stable/${machine}/docker-${version}.tgz`);
}

export function criDockerdArtifact(version: string, arch: Arch): Artifact {
  const folder = `github.com/Mirantis/cri-dockerd/releases/download/v${version}`;
  return withoutPublishedChecksum(`${folder}/cri-dockerd-${version}.${arch}.tgz`);
}

/** Neither publisher has checksum files, but a site's own downloads may. */
function withoutPublishedChecksum(key: string): Artifact {
  return { key, checksumKey: `${key}.sha256` };
}
