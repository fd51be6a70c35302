import { posix } from "node:path";
import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { type Advice, problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast, compareVersions, formatVersion, parseVersion, type Version } from "../../../shared/values/version.ts";
import type { Plan } from "../../core/plan.ts";
import type { Surveyed } from "../../core/target.ts";
import { mirroredFolder } from "./images.ts";
import { isK3s } from "./unit.ts";

/** Something that a plan may need of k3s, and that older releases lack. */
interface Need {
  applies(plan: Plan): boolean;
  lack(plan: Plan): string;
  /** The plan works without it, though not in every case. */
  readonly warning?: true;
  /** The first patch that meets it, of each minor version up to the last that began without it. */
  readonly since: readonly (readonly [minor: number, patch: number])[];
}

/** The first releases in which k3s treats an image's own registry apart from its mirrors. */
const DEFAULT_ENDPOINT: Need["since"] = [
  [26, 13],
  [27, 10],
  [28, 6],
  [29, 1],
];

const NEEDS: readonly Need[] = [
  {
    applies: () => true,
    lack: () => "its containerd does not speak CRI v1",
    since: [
      [24, 6],
      [25, 2],
    ],
  },
  {
    applies: (plan) => plan.registryModel().offline,
    lack: () => "it cannot be kept from asking upstream registries, as an offline plan demands",
    since: DEFAULT_ENDPOINT,
  },
  {
    applies: (plan) => ![undefined, "rancher"].includes(mirroredFolder(plan.spec)) && !plan.registryModel().offline,
    lack: ({ spec }) =>
      `if the mirrors fail, it pulls its own images from ${posix.join("docker.io", mirroredFolder(spec) ?? "")}/…, where others can publish`,
    warning: true,
    since: DEFAULT_ENDPOINT,
  },
];

const INTERMEDIATE_RELEASE = "v1.33.7+k3s3";

/**
 * Refuses a release of k3s that is too old for the plan. Such a plan is still valid and renders, so that its files can
 * be compared with those of a running cluster.
 */
export function k3sRefusals(plan: Plan): Problem[] {
  const version = isK3s(plan.spec) ? plan.spec.kubernetes?.version : undefined;
  if (!version) return [];
  return NEEDS.filter((need) => need.applies(plan)).flatMap(({ lack, warning, since }) => {
    const oldest = oldestFor(version, since);
    if (!oldest) return [];
    return problem({
      code: "change-refused",
      message: `k3s ${formatVersion(version)} is too old: ${lack(plan)}`,
      remedy: `Use ${oldest} or later.`,
      source: plan.locate("kubernetes", "version"),
      warning,
    });
  });
}

/**
 * Why the etcd inside k3s cannot take this upgrade, if it cannot. k3s 1.34 has etcd 3.6, and so have the releases of
 * 1.33 from some time after v1.33.9.
 */
export function k3sEtcdSkew(plan: Plan, servers: readonly Surveyed[]): Advice | undefined {
  const mayHave36 = (release: Version): boolean => atLeast(release, 1, 33, 10);
  const wanted = kubernetesOf(plan).version;
  const running = servers.flatMap(({ facts: { kubernetes } }) =>
    kubernetes?.kubeletVersion ? [parseVersion(kubernetes.kubeletVersion)] : [],
  );
  const unfit = running.find((release) => !hasEtcd3526(release));
  if (!unfit || !mayHave36(wanted) || running.some(mayHave36)) return undefined;
  return {
    message: `the etcd in k3s ${formatVersion(unfit)} is older than v3.5.26, which every member must run before 3.6`,
    remedy: `Apply ${INTERMEDIATE_RELEASE}, then ${formatVersion(wanted)}.`,
  };
}

function oldestFor(version: Version, since: Need["since"]): string | undefined {
  const first = since.find(([minor]) => minor >= version.minor);
  return first && !atLeast(version, 1, ...first) ? `v1.${first.join(".")}+k3s1` : undefined;
}

function hasEtcd3526(release: Version): boolean {
  const first = parseVersion(release.minor < 33 ? "v1.32.11+k3s3" : INTERMEDIATE_RELEASE);
  const build = ({ suffix }: Version): number => Number(/k3s(\d+)$/.exec(suffix)?.[1] ?? 1);
  return (compareVersions(release, first) || build(release) - build(first)) >= 0;
}
