import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { etcdPlacement } from "../../../plan/model/etcd.ts";
import { preferredRelease } from "../../../plan/model/releases.ts";
import type { Advice } from "../../../shared/errors.ts";
import { atLeast, compareVersions, formatVersion, parseVersion, type Version } from "../../../shared/values/version.ts";
import type { Plan } from "../../core/plan.ts";
import type { Surveyed } from "../../core/target.ts";
import { kubeadmImageSettings } from "./images.ts";

/**
 * By minor version of etcd 3: the patch that its makers ask of every member before the next minor, and one that is
 * published as an image and as an archive. Before 3.5.26, 3.6 can bring back removed members and take voters for learners.
 */
const INTERMEDIATE_RELEASES: Partial<Record<number, { least: number; version: string; imageTag: string }>> = {
  5: { least: 26, version: "v3.5.32", imageTag: "3.5.32-0" },
  6: { least: 11, version: "v3.6.13", imageTag: "v3.6.13" },
};

/** Why etcd cannot go from the releases that its members run to the planned one, if it cannot. */
export function kubeadmEtcdSkew(
  plan: Plan,
  before: Plan | undefined,
  members: readonly Surveyed[],
): Advice | undefined {
  const apart = etcdPlacement(plan) === "dedicated";
  const reported = members.map(({ facts }) => etcdVersionOfTag(facts.etcdVersion));
  // The first release's agents do not report etcd's version, so the last applied plan stands in.
  const comparable =
    before?.spec.kubernetes?.distribution === "kubeadm" && etcdPlacement(before) === etcdPlacement(plan);
  if (apart && comparable && reported.includes(undefined) && defaultHasMoved(before) && defaultHasMoved(plan)) {
    return {
      message: "the agents do not report etcd's version, and its default for this Kubernetes was once v3.6.8",
      remedy: "Run `kkctl agent upgrade`, and apply again.",
    };
  }
  const applied = comparable ? plannedVersion(before) : undefined;
  const running = reported.flatMap((version) => version ?? applied ?? []).sort(compareVersions);
  const [oldest, newest, wanted] = [running[0], running.at(-1), plannedVersion(plan)];
  if (!oldest || !newest || !wanted) return undefined;

  const field = `kubernetes.etcd.${apart ? "version" : "imageTag"}`;
  const step = `etcd cannot go from ${formatVersion(oldest)} to ${formatVersion(wanted)}`;
  // The agent of a stacked member refuses to go back by itself, and knows best how far an upgrade got.
  if (apart && (wanted.major !== newest.major || wanted.minor < newest.minor)) {
    return {
      message: `etcd cannot go from ${formatVersion(newest)} to ${formatVersion(wanted)}`,
      remedy: `Set ${field} to a release of ${newest.major}.${newest.minor}.`,
    };
  }
  if (wanted.minor <= oldest.minor) return undefined;
  const via = INTERMEDIATE_RELEASES[oldest.minor];
  // Once a member has gone on, the only way is forward.
  if (via && oldest.patch < via.least && newest.minor === oldest.minor) {
    const value = apart ? via.version : via.imageTag;
    return {
      message: `${step}: every member must run v3.${oldest.minor}.${via.least} or later first`,
      remedy:
        `Keep the present Kubernetes version, set ${field} to ${value} and apply. Then apply this plan. ` +
        `To leave etcd as it is, set ${field} to ${apart ? formatVersion(oldest) : "the tag that it runs"}.`,
    };
  }
  if (wanted.minor === oldest.minor + 1) return undefined;
  return {
    message: `${step}, which skips a minor version`,
    remedy: `Set ${field} to a release of 3.${oldest.minor + 1} and apply that first.`,
  };
}

/** The release of etcd that an image tag such as `3.5.21-0` or `v3.6.5` names, if it names one. */
function etcdVersionOfTag(tag: string): Version | undefined {
  const release = /^v?\d{1,4}\.\d{1,4}\.\d{1,4}(?!\d)/.exec(tag)?.[0];
  return release === undefined ? undefined : parseVersion(release);
}

function plannedVersion(plan: Plan): Version | undefined {
  return (
    kubernetesOf(plan).etcd.version ??
    preferredRelease(plan.spec, "etcd") ??
    etcdVersionOfTag(kubeadmImageSettings(plan).etcd.imageTag)
  );
}

/** Whether the plan's default etcd differs from that of kkctl's first release, whose table of images ended at 1.36. */
function defaultHasMoved(plan: Plan): boolean {
  const { version, etcd } = kubernetesOf(plan);
  return atLeast(version, 1, 37) && !etcd.version && !etcd.imageTag;
}
