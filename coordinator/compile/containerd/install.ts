import { ASSUMED_RELEASE, CONTAINERD_UNIT, isSupportedContainerd } from "../../../shared/containerd/names.ts";
import type { ContainerdFacts } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import type { Arch } from "../../../shared/values/arch.ts";
import { atLeast, bareVersion, parseVersion, type Version } from "../../../shared/values/version.ts";
import type { Plan } from "../../plan/plan.ts";
import { isAdopted } from "../adoption/scope.ts";
import type { Artifact } from "../artifact.ts";
import { fileStep, step } from "../steps.ts";
import { archOfNode, blobOf, type Surveyed, type Target } from "../target.ts";
import { managesContainerd } from "./scope.ts";

export type Installation =
  | { readonly source: "existing" }
  | { readonly source: "package"; readonly name: string }
  | { readonly source: "upstream"; readonly version: string; readonly runcVersion: string };

const RELEASE_STEP = "archive:containerd";
const DEFAULT_RUNC = "1.3.3";
const CONTAINERD_RELEASES = "github.com/containerd/containerd/releases/download";
const RUNC_RELEASES = "github.com/opencontainers/runc/releases/download";

const UNIT = `[Unit]
Description=containerd container runtime
After=network.target local-fs.target

[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Restart=always
RestartSec=5
# Containers outlive a restart of containerd.
KillMode=process
Delegate=yes
OOMScoreAdjust=-999
LimitNPROC=infinity
LimitCORE=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`;

/** The release for a node that has no usable containerd. Kubernetes before 1.30 was never tested with 2.x. */
export function defaultContainerdVersion({ spec: { kubernetes, containerd } }: Plan): string {
  if (containerd?.version) return bareVersion(containerd.version);
  return kubernetes && !atLeast(kubernetes.version, 1, 30) ? "1.7.34" : "2.3.4";
}

export function installationOf({ plan, facts }: Surveyed): Installation {
  if (plan.adopted && isAdopted({ facts })) return { source: "existing" };
  const { source, version, runcVersion, package: name } = plan.spec.containerd ?? {};
  if (source === "package" || name) return { source: "package", name: name ?? "containerd" };
  // What kkctl installed stays its own, and at its version until the plan names another.
  const ours = facts.owned.includes(RELEASE_STEP);
  const asked = source === "upstream" || version !== undefined || runcVersion !== undefined;
  if (!ours && !asked && (source === "existing" || isUsable(facts.containerd))) return { source: "existing" };
  const installed = ours ? facts.containerd : undefined;
  return {
    source: "upstream",
    version: (!version && installed?.version) || defaultContainerdVersion(plan),
    runcVersion: runcVersion ? bareVersion(runcVersion) : installed?.runcVersion || DEFAULT_RUNC,
  };
}

/** The release that the node has or gets, as far as that is known before its package is installed. */
export function containerdRelease(surveyed: Surveyed): Version {
  const installation = installationOf(surveyed);
  if (installation.source === "upstream") return parseVersion(installation.version);
  return parseVersion(surveyed.facts.containerd?.version || ASSUMED_RELEASE);
}

export function containerdArtifacts(surveyed: Surveyed): Artifact[] {
  const installation = installationOf(surveyed);
  if (!managesContainerd(surveyed.plan, surveyed.node) || installation.source !== "upstream") return [];
  return Object.values(releases(installation, surveyed));
}

/** A node keeps its release until the plan names another, so it may need any that `versionsIn` finds for a publisher. */
export async function keptReleases(
  { spec }: Plan,
  arch: Arch,
  versionsIn: (key: string) => Promise<string[]>,
): Promise<Artifact[]> {
  const containerd = spec.containerd?.version ? [] : await versionsIn(CONTAINERD_RELEASES);
  const runc = spec.containerd?.runcVersion ? [] : await versionsIn(RUNC_RELEASES);
  return [
    ...containerd.map((version) => containerdArtifact(version, arch)),
    ...runc.map((version) => runcArtifact(version, arch)),
  ];
}

export function installSteps(installation: Installation, target: Target): Step[] {
  const source = target.plan.locate("containerd");
  if (installation.source === "existing") return [];
  if (installation.source === "package") {
    const value = { packages: [{ name: installation.name }] };
    return [step(`packages:${installation.name}`, { case: "packages", value }, { source })];
  }
  const { containerd, runc } = releases(installation, target);
  const value = { blob: blobOf(target, containerd.key), destination: "/usr/local" };
  const restart = [CONTAINERD_UNIT];
  return [
    fileStep("/usr/local/sbin/runc", blobOf(target, runc.key), { mode: 0o755, source }),
    step(RELEASE_STEP, { case: "archive", value }, { restart, source }),
    fileStep(`/etc/systemd/system/${CONTAINERD_UNIT}`, UNIT, { restart, source }),
  ];
}

function releases(
  { version, runcVersion }: Installation & { source: "upstream" },
  surveyed: Surveyed,
): Record<"containerd" | "runc", Artifact> {
  const arch = archOfNode(surveyed);
  return { containerd: containerdArtifact(version, arch), runc: runcArtifact(runcVersion, arch) };
}

function containerdArtifact(version: string, arch: Arch): Artifact {
  const key = `${CONTAINERD_RELEASES}/v${version}/containerd-${version}-linux-${arch}.tar.gz`;
  return { key, checksumKey: `${key}.sha256sum` };
}

function runcArtifact(version: string, arch: Arch): Artifact {
  const folder = `${RUNC_RELEASES}/v${version}`;
  return { key: `${folder}/runc.${arch}`, checksumKey: `${folder}/runc.sha256sum` };
}

function isUsable(found: ContainerdFacts | undefined): boolean {
  if (!found?.version || !found.killMode || !found.runcVersion) return false;
  return isSupportedContainerd(parseVersion(found.version));
}
