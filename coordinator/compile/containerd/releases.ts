import type { Arch } from "../../../shared/values/arch.ts";
import { atLeast, parseVersion } from "../../../shared/values/version.ts";
import type { Artifact } from "../artifact.ts";

export const CONTAINERD_RELEASES = "github.com/containerd/containerd/releases/download";
export const RUNC_RELEASES = "github.com/opencontainers/runc/releases/download";

/** All that bundles and mirrors made for kkctl 0.1.0 hold. */
export const FORMER_RUNC = "1.3.3";

export function containerdArtifact(version: string, arch: Arch, build: "static" | "dynamic"): Artifact {
  const name = build === "static" ? "containerd-static" : "containerd";
  const key = `${CONTAINERD_RELEASES}/v${version}/${name}-${version}-linux-${arch}.tar.gz`;
  return { key, checksumKey: `${key}.sha256sum` };
}

/** The static build runs whatever the node's glibc is. 1.6 has none, but was built on an older glibc than the agent. */
export function newContainerd(version: string, arch: Arch): Artifact {
  const dynamic = containerdArtifact(version, arch, "dynamic");
  if (!atLeast(parseVersion(version), 1, 7)) return dynamic;
  return { ...containerdArtifact(version, arch, "static"), fallback: dynamic };
}

export function runcArtifact(version: string, arch: Arch): Artifact {
  const folder = `${RUNC_RELEASES}/v${version}`;
  return { key: `${folder}/runc.${arch}`, checksumKey: `${folder}/runc.sha256sum` };
}

/** The one that the default release of that series of containerd is tested with. */
export function defaultRunc(containerd: string, arch: Arch): Artifact {
  const version = atLeast(parseVersion(containerd), 2, 0) ? "1.4.3" : "1.3.6";
  return { ...runcArtifact(version, arch), fallback: runcArtifact(FORMER_RUNC, arch) };
}
