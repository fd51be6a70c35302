import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast, compareVersions, formatVersion, parseVersion, type Version } from "../../shared/values/version.ts";
import { etcdPlacement, runsEtcd } from "../compile/etcd/placement.ts";
import { kubeadmImageSettings } from "../compile/images/index.ts";
import { isK3s } from "../compile/k3s/scope.ts";
import { kubernetesOf } from "../compile/kubernetes/spec.ts";
import type { Surveyed } from "../compile/target.ts";
import type { Plan } from "../plan/plan.ts";

interface Refusal {
  readonly message: string;
  readonly remedy: string;
}

/**
 * By minor version of etcd 3: the patch that its makers ask of every member before the next minor, and one that is
 * published as an image and as an archive. Before 3.5.26, 3.6 can bring back removed members and take voters for learners.
 */
const STEPPING_STONES: Partial<Record<number, { least: number; version: string; imageTag: string }>> = {
  5: { least: 26, version: "v3.5.32", imageTag: "3.5.32-0" },
  6: { least: 11, version: "v3.6.13", imageTag: "v3.6.13" },
};

/** etcd goes up one minor version at a time, and only from a patch that is fit for it. */
export function etcdSkewRefusals(plan: Plan, before: Plan | undefined, found: readonly Surveyed[]): Problem[] {
  const members = found.filter(
    ({ node, facts: { kubernetes } }) => runsEtcd(plan, node) && (kubernetes?.etcdMember || kubernetes?.controlPlane),
  );
  if (members.length === 0) return [];
  const refusal = isK3s(plan.spec) ? k3sRefusal(plan, members) : kubeadmRefusal(plan, before, members);
  if (!refusal) return [];
  const { version, imageTag } = kubernetesOf(plan).etcd;
  const field = version ? ["etcd", "version"] : imageTag ? ["etcd", "imageTag"] : ["version"];
  return [problem({ code: "change-refused", ...refusal, source: plan.locate("kubernetes", ...field) })];
}

/** The release of etcd that an image tag such as `3.5.21-0` or `v3.6.5` names, if it names one. */
function etcdVersionOfTag(tag: string): Version | undefined {
  const release = /^v?\d{1,4}\.\d{1,4}\.\d{1,4}(?!\d)/.exec(tag)?.[0];
  return release === undefined ? undefined : parseVersion(release);
}

function plannedVersion(plan: Plan): Version | undefined {
  return kubernetesOf(plan).etcd.version ?? etcdVersionOfTag(kubeadmImageSettings(plan).etcd.imageTag);
}

function kubeadmRefusal(plan: Plan, before: Plan | undefined, members: readonly Surveyed[]): Refusal | undefined {
  const apart = etcdPlacement(plan) === "dedicated";
  const reported = members.map(({ facts }) => etcdVersionOfTag(facts.etcdVersion));
  // The first release's agents do not report it.
  const comparable = before?.spec.kubernetes && !isK3s(before.spec) && etcdPlacement(before) === etcdPlacement(plan);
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
  const stone = STEPPING_STONES[oldest.minor];
  // Once a member has gone on, the only way is forward.
  if (stone && oldest.patch < stone.least && newest.minor === oldest.minor) {
    const value = apart ? stone.version : stone.imageTag;
    return {
      message: `${step}: every member must run v3.${oldest.minor}.${stone.least} or later first`,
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

/** The first release's table of images ended at 1.36, and gave later versions that one's etcd. */
function defaultHasMoved(plan: Plan): boolean {
  const { version, etcd } = kubernetesOf(plan);
  return atLeast(version, 1, 37) && !etcd.version && !etcd.imageTag;
}

const K3S_STEPPING_STONE = "v1.33.7+k3s3";

/** k3s has etcd built in. Its 1.34 has etcd 3.6, and so have the releases of 1.33 from some time after v1.33.9. */
function k3sRefusal(plan: Plan, servers: readonly Surveyed[]): Refusal | undefined {
  const mayHave36 = (release: Version): boolean => atLeast(release, 1, 33, 10);
  const wanted = kubernetesOf(plan).version;
  const running = servers.flatMap(({ facts: { kubernetes } }) =>
    kubernetes?.kubeletVersion ? [parseVersion(kubernetes.kubeletVersion)] : [],
  );
  const unfit = running.find((release) => !hasEtcd3526(release));
  if (!unfit || !mayHave36(wanted) || running.some(mayHave36)) return undefined;
  return {
    message: `the etcd in k3s ${formatVersion(unfit)} is older than v3.5.26, which every member must run before 3.6`,
    remedy: `Apply ${K3S_STEPPING_STONE}, then ${formatVersion(wanted)}.`,
  };
}

function hasEtcd3526(release: Version): boolean {
  const first = parseVersion(release.minor < 33 ? "v1.32.11+k3s3" : K3S_STEPPING_STONE);
  const build = ({ suffix }: Version): number => Number(/k3s(\d+)$/.exec(suffix)?.[1] ?? 1);
  return (compareVersions(release, first) || build(release) - build(first)) >= 0;
}
