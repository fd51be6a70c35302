import type { Arch } from "../../../shared/values/arch.ts";
import { atLeast, bareVersion, formatVersion, parseVersion, type Version } from "../../../shared/values/version.ts";
import type { Artifact } from "../../core/artifact.ts";
import type { Plan } from "../../core/plan.ts";

export const CONTAINERD_RELEASES = "github.com/containerd/containerd/releases/download";
export const RUNC_RELEASES = "github.com/opencontainers/runc/releases/download";

/** The only runc in the bundles and mirrors that were made for kkctl 0.1.0. */
export const FORMER_RUNC = "1.3.3";

export interface Incompatibility {
  /** The kubelet would not start. Otherwise the pair is merely untested. */
  readonly fatal: boolean;
  readonly message: string;
  /** The releases that would fit, such as `2.2 or later`. */
  readonly fitting: string;
}

export function containerdArtifact(version: string, arch: Arch, build: "static" | "dynamic"): Artifact {
  const name = build === "static" ? "containerd-static" : "containerd";
  const key = `${CONTAINERD_RELEASES}/v${version}/${name}-${version}-linux-${arch}.tar.gz`;
  return { key, checksumKey: `${key}.sha256sum` };
}

/**
 * The archive for a new installation: the static build, which runs on any glibc. 1.6 has none, but was built on an
 * older glibc than the agent.
 */
export function newContainerd(version: string, arch: Arch): Artifact {
  const dynamic = containerdArtifact(version, arch, "dynamic");
  if (!atLeast(parseVersion(version), 1, 7)) return dynamic;
  return { ...containerdArtifact(version, arch, "static"), fallback: dynamic };
}

export function runcArtifact(version: string, arch: Arch): Artifact {
  const folder = `${RUNC_RELEASES}/v${version}`;
  return { key: `${folder}/runc.${arch}`, checksumKey: `${folder}/runc.sha256sum` };
}

/** The runc that the default release of this series of containerd is tested with. */
export function defaultRunc(containerd: string, arch: Arch): Artifact {
  const version = atLeast(parseVersion(containerd), 2, 0) ? "1.4.3" : "1.3.6";
  return { ...runcArtifact(version, arch), fallback: runcArtifact(FORMER_RUNC, arch) };
}

/** Why a release of containerd does not go with the plan's Kubernetes, by containerd's own table of support. */
export function incompatibilityOf(release: Version, { spec }: Plan): Incompatibility | undefined {
  const kubernetes = spec.kubernetes?.version;
  if (!kubernetes) return undefined;
  const [runtime, kubelet] = [`containerd ${bareVersion(release)}`, `Kubernetes ${formatVersion(kubernetes)}`];
  const second = atLeast(release, 2, 0);
  if (second && !atLeast(kubernetes, 1, 23)) {
    return { fatal: true, message: `${runtime} lacks the interface that ${kubelet} speaks`, fitting: "1.7" };
  }
  if (!second && atLeast(kubernetes, 1, 38)) {
    const message = `${runtime} cannot report its cgroup driver, and the kubelet of ${kubelet} does not start without that`;
    return { fatal: true, message, fitting: "2.3 or later" };
  }
  const untested = { fatal: false, message: `${runtime} is not supported with ${kubelet}` };
  if (atLeast(kubernetes, 1, 36) && !atLeast(release, 2, 2)) return { ...untested, fitting: "2.2 or later" };
  if (atLeast(kubernetes, 1, 35) && !atLeast(release, 1, 7)) return { ...untested, fitting: "1.7 or later" };
  return undefined;
}
