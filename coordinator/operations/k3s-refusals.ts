import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast, formatVersion, type Version } from "../../shared/values/version.ts";
import { isK3s } from "../compile/k3s/scope.ts";
import { registryModel } from "../compile/registry/index.ts";
import type { Plan } from "../plan/plan.ts";

interface Need {
  applies(plan: Plan): boolean;
  readonly lack: string;
  /** The first patch that meets it, of each minor version up to the last that began without it. */
  readonly since: readonly (readonly [minor: number, patch: number])[];
}

const NEEDS: readonly Need[] = [
  {
    applies: () => true,
    lack: "its containerd does not speak CRI v1",
    since: [
      [24, 6],
      [25, 2],
    ],
  },
  {
    applies: (plan) => registryModel(plan).offline,
    lack: "it cannot be kept from asking upstream registries, as an offline plan demands",
    since: [
      [26, 13],
      [27, 10],
      [28, 6],
      [29, 1],
    ],
  },
];

/** Such a plan is valid and renders, so that its files can be compared with those of a running cluster. */
export function k3sRefusals(plan: Plan): Problem[] {
  const version = isK3s(plan.spec) ? plan.spec.kubernetes?.version : undefined;
  if (!version) return [];
  return NEEDS.filter((need) => need.applies(plan)).flatMap(({ lack, since }) => {
    const oldest = oldestFor(version, since);
    if (!oldest) return [];
    return problem({
      code: "change-refused",
      message: `k3s ${formatVersion(version)} is too old: ${lack}`,
      remedy: `Use ${oldest} or later.`,
      source: plan.locate("kubernetes", "version"),
    });
  });
}

function oldestFor(version: Version, since: Need["since"]): string | undefined {
  const first = since.find(([minor]) => minor >= version.minor);
  return first && !atLeast(version, 1, ...first) ? `v1.${first.join(".")}+k3s1` : undefined;
}
