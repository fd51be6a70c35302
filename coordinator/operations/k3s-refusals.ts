import { posix } from "node:path";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast, formatVersion, type Version } from "../../shared/values/version.ts";
import { mirroredFolder } from "../compile/k3s/images.ts";
import { isK3s } from "../compile/k3s/scope.ts";
import { registryModel } from "../compile/registry/index.ts";
import type { Plan } from "../plan/plan.ts";

interface Need {
  applies(plan: Plan): boolean;
  lack(plan: Plan): string;
  /** The plan works without it, though not in every case. */
  readonly warning?: true;
  /** The first patch that meets it, of each minor version up to the last that began without it. */
  readonly since: readonly (readonly [minor: number, patch: number])[];
}

/** From these on, k3s treats an image's own registry apart from its mirrors. */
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
    applies: (plan) => registryModel(plan).offline,
    lack: () => "it cannot be kept from asking upstream registries, as an offline plan demands",
    since: DEFAULT_ENDPOINT,
  },
  {
    applies: (plan) => ![undefined, "rancher"].includes(mirroredFolder(plan.spec)) && !registryModel(plan).offline,
    lack: ({ spec }) =>
      `if the mirrors fail, it pulls its own images from ${posix.join("docker.io", mirroredFolder(spec) ?? "")}/…, where others can publish`,
    warning: true,
    since: DEFAULT_ENDPOINT,
  },
];

/** Such a plan is valid and renders, so that its files can be compared with those of a running cluster. */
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

function oldestFor(version: Version, since: Need["since"]): string | undefined {
  const first = since.find(([minor]) => minor >= version.minor);
  return first && !atLeast(version, 1, ...first) ? `v1.${first.join(".")}+k3s1` : undefined;
}
