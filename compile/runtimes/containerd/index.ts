import { isIPv6 } from "node:net";
import { CONFIG_STEP, CONTAINERD_SOCKET, CONTAINERD_UNIT, RELEASE_STEP } from "../../../shared/containerd/names.ts";
import { atLeast, parseVersion } from "../../../shared/values/version.ts";
import type { ContainerRuntime } from "../../core/runtime.ts";
import { blobsIn } from "../../core/steps.ts";
import { containerdConfigFits, containerdSourceFits } from "./checks.ts";
import { crictlArtifacts, crictlSteps, isCrictlStep, keptCrictl } from "./crictl.ts";
import { containerdArtifacts, containerdRelease, defaultContainerdVersion } from "./install.ts";
import { namedReleaseProblems, runtimeProblems } from "./problems.ts";
import { CONTAINERD_RELEASES, newContainerd, RUNC_RELEASES, runcArtifact } from "./releases.ts";
import { containerdSteps } from "./steps.ts";

/** containerd from its publisher, from a package, or as the node has it. */
export const containerd: ContainerRuntime = {
  name: "containerd",
  unit: CONTAINERD_UNIT,
  socket: CONTAINERD_SOCKET,
  startsWithCluster: false,
  shell: {
    runningContainer: String.raw`  tasks=$(ctr -n k8s.io tasks list | sed -n 's/ .*RUNNING.*//p')
  ctr -n k8s.io containers list -q \
    "labels.\"io.kubernetes.container.name\"==$1,labels.\"io.kubernetes.pod.namespace\"==kube-system" |
    grep -Fx "$tasks" || true`,
    kill: (id, signal) => `ctr -n k8s.io tasks kill ${signal ? `--signal ${signal} ` : ""}${id}`,
  },
  checks: [containerdSourceFits, containerdConfigFits],

  planProblems: namedReleaseProblems,
  nodeProblems: runtimeProblems,
  dataFolder: (spec) => ({ path: spec.containerd?.dataDir ?? "/var/lib/containerd", field: "containerd.dataDir" }),
  packages: (spec) => (spec.containerd?.source === "package" ? [spec.containerd.package ?? "containerd"] : []),

  artifacts: (surveyed) => [...containerdArtifacts(surveyed), ...crictlArtifacts(surveyed)],
  openPublishers: (spec) => [
    ...(spec.containerd?.version ? [] : [{ path: CONTAINERD_RELEASES, artifact: newContainerd }]),
    ...(spec.containerd?.runcVersion ? [] : [{ path: RUNC_RELEASES, artifact: runcArtifact }]),
  ],
  steps: (target) => [...containerdSteps(target), ...crictlSteps(target)],
  retainedSteps: keptCrictl,
  importImage: (ref, image) => ({ case: "importedImage", value: { ref, image } }),

  version: containerdRelease,
  defaultVersion: (plan) => parseVersion(defaultContainerdVersion(plan)),
  runningVersion: (facts) => facts.containerd?.version,
  isConfigured: ({ owned }) => owned.includes(CONFIG_STEP),
  endangersContainers: ({ owned }) => owned.includes(RELEASE_STEP) || owned.includes(CONFIG_STEP),
  isUpgradedBy: (step) => step.restart.includes(CONTAINERD_UNIT) && blobsIn(step).length > 0,
  canStage: isCrictlStep,
  // Later releases take AppArmor to be off.
  needsAppArmorParser: (surveyed) => !atLeast(containerdRelease(surveyed), 1, 6, 18),
  imageNameFault(surveyed, { registry }) {
    if (!isIPv6(registry.host) || atLeast(containerdRelease(surveyed), 1, 7)) return undefined;
    return {
      message: "containerd 1.6 cannot read an image name that starts with an IPv6 address",
      remedy: "Give the registry a name, with `address` under `registries`.",
    };
  },
};
