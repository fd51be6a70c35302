import { preferredRelease } from "../../../plan/model/releases.ts";
import {
  ASSUMED_RELEASE,
  CONTAINERD_UNIT,
  DROP_IN_FOLDER,
  isSupportedContainerd,
  RELEASE_STEP,
  UPSTREAM_RUNC,
} from "../../../shared/containerd/names.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { atLeast, bareVersion, compareVersions, parseVersion, type Version } from "../../../shared/values/version.ts";
import { type Artifact, chosenOf } from "../../core/artifact.ts";
import type { Plan } from "../../core/plan.ts";
import { fileStep, step } from "../../core/steps.ts";
import { archOfNode, blobOf, hasJoined, type Surveyed, type Target } from "../../core/target.ts";
import { containerdArtifact, defaultRunc, incompatibilityOf, newContainerd, runcArtifact } from "./releases.ts";

/** Where a node's containerd comes from. */
export type Installation =
  | { readonly source: "existing" }
  | { readonly source: "package"; readonly name: string }
  | {
      readonly source: "upstream";
      readonly version: string;
      /** The release of runc, unless the node is to get the default. */
      readonly runcVersion?: string;
      /** The node has this release from kkctl already, so its build and its unit stay as they are. */
      readonly kept: boolean;
    };

/** A file that marks the static build in a node's ledger, since both builds report the same version. */
const STATIC_MARK = fileStep(
  "/usr/local/share/kkctl/containerd-static",
  "kkctl installed the static build of containerd on this node.\n",
);

/** The limit on open files, which pods inherit. Upstream's unit has it in 1.x, and not in 2.x. */
const OPEN_FILES = fileStep(`${DROP_IN_FOLDER}/kkctl-open-files.conf`, "[Service]\nLimitNOFILE=infinity\n", {
  restart: [CONTAINERD_UNIT],
});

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
export function defaultContainerdVersion({ spec }: Plan): string {
  const { kubernetes, containerd } = spec;
  const chosen = containerd?.version ?? preferredRelease(spec, "containerd");
  if (chosen) return bareVersion(chosen);
  return kubernetes && !atLeast(kubernetes.version, 1, 30) ? "1.7.34" : "2.3.4";
}

/** Whether containerd's unit is masked. The unit's own step then stops the run, so nothing need be downloaded. */
export function isMasked({ facts }: Surveyed): boolean {
  return facts.host?.maskedUnits.includes(CONTAINERD_UNIT) ?? false;
}

export function installationOf(surveyed: Surveyed): Installation {
  const { plan, facts } = surveyed;
  if (plan.distribution?.keepsRuntime?.(surveyed)) return { source: "existing" };
  const { source, version, runcVersion, package: name } = plan.spec.containerd ?? {};
  if (source === "package" || name) return { source: "package", name: name ?? "containerd" };
  // What kkctl installed stays its own, and at its version until the plan names another.
  const ours = facts.owned.includes(RELEASE_STEP);
  const asked = source === "upstream" || version !== undefined || runcVersion !== undefined;
  if (!ours && !asked && (source === "existing" || isMasked(surveyed) || isUsable(surveyed)))
    return { source: "existing" };
  const installed = ours ? facts.containerd : undefined;
  const release = (!version && installed?.version) || defaultContainerdVersion(plan);
  const runc = runcVersion ?? (installed?.runcVersion ? undefined : preferredRelease(plan.spec, "runc"));
  return {
    source: "upstream",
    version: release,
    runcVersion: runc ? bareVersion(runc) : installed?.runcVersion || undefined,
    kept: installed !== undefined && compareVersions(parseVersion(installed.version), parseVersion(release)) === 0,
  };
}

/** The release that the node has or gets, as far as that is known before its package is installed. */
export function containerdRelease(surveyed: Surveyed): Version {
  const installation = installationOf(surveyed);
  if (installation.source === "upstream") return parseVersion(installation.version);
  return parseVersion(surveyed.facts.containerd?.version || ASSUMED_RELEASE);
}

export function containerdArtifacts(surveyed: Surveyed): Artifact[] {
  return Object.values(upstreamReleases(surveyed) ?? {});
}

/** The downloads of containerd and runc, or undefined if the node does not get them from kkctl. */
export function upstreamReleases(surveyed: Surveyed): Record<"containerd" | "runc", Artifact> | undefined {
  const installation = installationOf(surveyed);
  return installation.source === "upstream" ? releases(installation, surveyed) : undefined;
}

export function installSteps(installation: Installation, target: Target): Step[] {
  const source = target.plan.locate("containerd");
  if (installation.source === "existing") return [];
  if (installation.source === "package") {
    const value = { packages: [{ name: installation.name }] };
    return [step(`packages:${installation.name}`, { case: "packages", value }, { source })];
  }
  const { version, kept } = installation;
  const wanted = releases(installation, target);
  const [containerd, runc] = [
    chosenOf(wanted.containerd, target.resolved.blobs),
    chosenOf(wanted.runc, target.resolved.blobs),
  ];
  const isStatic = containerd.key === containerdArtifact(version, archOfNode(target), "static").key;
  const raisesLimit = kept ? target.facts.owned.includes(OPEN_FILES.id) : !atLeast(parseVersion(version), 2, 0);
  const value = { blob: blobOf(target, containerd.key), destination: "/usr/local" };
  const restart = [CONTAINERD_UNIT];
  return [
    fileStep(UPSTREAM_RUNC, blobOf(target, runc.key), { mode: 0o755, source }),
    // These come before the archive, as a node that has the archive is taken to have all that goes with it.
    ...(isStatic ? [STATIC_MARK] : []),
    ...(raisesLimit ? [OPEN_FILES] : []),
    step(RELEASE_STEP, { case: "archive", value }, { restart, source }),
    fileStep(`/etc/systemd/system/${CONTAINERD_UNIT}`, UNIT, { restart, source }),
  ];
}

function releases(
  { version, runcVersion, kept }: Installation & { source: "upstream" },
  surveyed: Surveyed,
): Record<"containerd" | "runc", Artifact> {
  const arch = archOfNode(surveyed);
  const build = surveyed.facts.owned.includes(STATIC_MARK.id) ? "static" : "dynamic";
  return {
    containerd: kept ? containerdArtifact(version, arch, build) : newContainerd(version, arch),
    runc: runcVersion ? runcArtifact(runcVersion, arch) : defaultRunc(version, arch),
  };
}

/**
 * Whether the node's own containerd will do. A node in a cluster keeps one that does not fit, and the plan is refused:
 * only the operator may replace it.
 */
function isUsable(surveyed: Surveyed): boolean {
  const found = surveyed.facts.containerd;
  if (!found?.version || !found.killMode || !found.runcVersion) return false;
  const release = parseVersion(found.version);
  return isSupportedContainerd(release) && (hasJoined(surveyed) || !incompatibilityOf(release, surveyed.plan)?.fatal);
}
