import type { FieldPath } from "../../plan/mistakes.ts";
import { pathInPools, poolGroups, specInPools } from "../../plan/model/pools.ts";
import { lastOfEach } from "../../shared/collections.ts";
import { leavesOf } from "../../shared/containerd/tables.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Plan } from "../core/plan.ts";
import { isWithinAny, overridingFlag } from "./kubelet-flags.ts";

/** kubeadm waits for a new kubelet at the address that the cluster's shared settings give. */
const SHARED_FIELDS = ["healthzPort", "healthzBindAddress"];

/** Refuses a pool's kubelet settings that would have no effect, or that cannot differ by node. */
export function poolKubeletProblems(plan: Plan): Problem[] {
  return [...overriddenFields(plan), ...sharedFields(plan)];
}

function overriddenFields(plan: Plan): Problem[] {
  const { spec } = plan;
  const problems = poolGroups(spec).flatMap(({ pools }) => {
    const flags = specInPools(spec, pools).kubernetes?.kubelet.extraArgs ?? {};
    return pools.flatMap((pool) =>
      leavesOf(pool.kubelet.config).flatMap(({ path }) => {
        const flag = overridingFlag(flags, path);
        if (flag === undefined || overridingFlag(pool.kubelet.extraArgs, path)) return [];
        const { file, line } = plan.locate(...pathInPools(spec, pools, ["kubernetes", "kubelet", "extraArgs", flag]));
        return refusal(
          plan,
          [spec.pools.indexOf(pool), "kubelet", "config", ...path],
          `the kubelet's flag ${flag}, at ${file}:${line}, would override ${path.join(".")} of the pool ${pool.name}`,
          "Give the setting under `config` in both places.",
        );
      }),
    );
  });
  return lastOfEach(problems, ({ message }) => message);
}

function sharedFields(plan: Plan): Problem[] {
  return plan.spec.pools.flatMap(({ kubelet }, index) =>
    (["config", "extraArgs"] as const).flatMap((section) =>
      Object.keys(kubelet[section])
        .filter((key) => isWithinAny([key], SHARED_FIELDS))
        .map((key) =>
          refusal(
            plan,
            [index, "kubelet", section, key],
            `${key} cannot differ by pool, as a node that joins is checked at the cluster's`,
            "Set it for all nodes, under `kubernetes.kubelet.config`.",
          ),
        ),
    ),
  );
}

function refusal(plan: Plan, path: FieldPath, message: string, remedy: string): Problem {
  return problem({ code: "plan-invalid", message, remedy, source: plan.locate("pools", ...path) });
}
