import { preferredRelease } from "../../plan/model/releases.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { Arch } from "../../shared/values/arch.ts";
import { bareVersion } from "../../shared/values/version.ts";
import type { Artifact } from "../core/artifact.ts";

const DEFAULT_DOCKER = "24.0.9";
export const DEFAULT_CRI_DOCKERD = "0.3.21";

/** The SHA-256 of the default releases, as KubeKey lists them for Docker and Kubespray for cri-dockerd. */
const DIGESTS: Readonly<Partial<Record<string, string>>> = {
  "x86_64/docker-24.0.9.tgz": "692ecfc28333485d184f628b74c25b2894cee9495a51a5418ba60ef95bf733ca",
  "aarch64/docker-24.0.9.tgz": "7e999590330a15469de20ac37051407d222ea73c71c10c05d61666d42c5922d1",
  "v0.3.21/cri-dockerd-0.3.21.amd64.tgz": "6c35838bc4b1aef74f9113670e114ca729a5f295f9457b226791e18e86e91698",
  "v0.3.21/cri-dockerd-0.3.21.arm64.tgz": "35de6b1e8eba11d8ba6d71fa7499cb3d610a1e7b866c9d43b7f87029e3a769cd",
};

/** The release for a node that has no Docker, if the plan names none. */
export function defaultDocker(spec: Spec): string {
  const preferred = preferredRelease(spec, "docker");
  return preferred ? bareVersion(preferred) : DEFAULT_DOCKER;
}

export function dockerArtifact(version: string, arch: Arch): Artifact {
  const machine = { amd64: "x86_64", arm64: "aarch64" }[arch];
  return withoutPublishedChecksum("download.docker.com/linux/static/stable", `${machine}/docker-${version}.tgz`);
}

export function criDockerdArtifact(version: string, arch: Arch): Artifact {
  const folder = "github.com/Mirantis/cri-dockerd/releases/download";
  return withoutPublishedChecksum(folder, `v${version}/cri-dockerd-${version}.${arch}.tgz`);
}

/** Neither publisher has checksum files, but a site's own downloads may. */
function withoutPublishedChecksum(folder: string, path: string): Artifact {
  const [key, hex] = [`${folder}/${path}`, DIGESTS[path]];
  return { key, checksumKey: `${key}.sha256`, unpublishedChecksum: { digest: hex && `sha256:${hex}` } };
}
