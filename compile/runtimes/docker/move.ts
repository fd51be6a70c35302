import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast } from "../../../shared/values/version.ts";
import { someOf } from "../../../shared/words.ts";
import { cniBinDir } from "../../cluster/prerequisites.ts";
import { criEndpoint, type RuntimeMove } from "../../core/runtime.ts";
import { step } from "../../core/steps.ts";
import { changesKubernetesVersion, hasJoined, setsUpKubernetes, type Target } from "../../core/target.ts";
import { DOCKER_RELEASE_STEP } from "../../docker/install.ts";
import { isDockerStep, PODS_MARK } from "./steps.ts";

/** The move of a node's pods from Docker to containerd. */
export const leavingDocker: RuntimeMove = {
  isDue: (surveyed) => hasJoined(surveyed) && surveyed.facts.owned.includes(PODS_MARK.id),
  isNeededUntilThen: isDockerStep,
  problems,
  stage: () => [step("docker:copy-images", { case: "copyDockerImages", value: {} })],

  steps(target) {
    const { plan, node } = target;
    const { version, readyTimeout } = kubernetesOf(plan);
    const isAdopted = !setsUpKubernetes(target);
    const flags = [
      ...(atLeast(version, 1, 24) ? [] : ["--container-runtime=remote"]),
      `--container-runtime-endpoint=${criEndpoint(plan.runtime)}`,
    ];
    const value = {
      node: node.name,
      cniBinDir: cniBinDir(target),
      kubeletFlags: isAdopted ? flags : [],
      timeoutSeconds: readyTimeout,
    };
    return [step("docker:leave", { case: "leaveDocker", value }, { source: plan.locate("runtime") })];
  },
};

function problems(target: Target): Problem[] {
  const { plan, node, facts } = target;
  const refusal = (message: string, remedy: string): Problem =>
    problem({ code: "change-refused", message, remedy, nodes: [node.name], source: plan.locate("runtime") });
  const others = facts.owned.includes(DOCKER_RELEASE_STEP) ? (facts.docker?.otherContainers ?? []) : [];
  if (plan.spec.runtime === undefined) {
    const remedy = "Set `runtime: docker` to keep them there, or `runtime: containerd` to move them.";
    return [refusal("the node's pods run in Docker, and the plan names no runtime", remedy)];
  }
  return [
    ...(changesKubernetesVersion(target)
      ? [
          refusal(
            "the plan changes both the runtime and Kubernetes' version",
            "Move to containerd first, and upgrade after that.",
          ),
        ]
      : []),
    ...(others.length > 0 && !node.roles.includes("registry")
      ? [refusal(`the move removes the Docker that kkctl installed, which runs ${someOf(others)}`, "Stop those first.")]
      : []),
  ];
}
