import { inCluster, servesCluster } from "../plan/model/nodes.ts";
import type { Step } from "../shared/gen/kkctl/v1/step_pb.ts";
import { helmArtifacts } from "./addons/helm.ts";
import { bridgeSteps } from "./addons/networks/bridge/index.ts";
import { cniArtifacts, cniSteps } from "./cluster/cni.ts";
import { haproxySteps } from "./cluster/haproxy.ts";
import { hostsSteps } from "./cluster/hosts-file.ts";
import { prerequisiteSteps } from "./cluster/prerequisites.ts";
import { refuseRivals } from "./conflicts.ts";
import type { Artifact } from "./core/artifact.ts";
import { step } from "./core/steps.ts";
import type { Surveyed, Target } from "./core/target.ts";
import { isAdopted } from "./distributions/adopted/nodes.ts";
import { isK3s } from "./distributions/k3s/unit.ts";
import { distributionOf } from "./distributions.ts";
import { withBundledPackages } from "./host/packages.ts";
import { fileSteps, serviceSteps, systemSteps } from "./host/settings.ts";
import { imageSteps } from "./images/planned.ts";
import { ownRegistryArtifacts, ownRegistrySteps } from "./registry/own-registry.ts";
import { crictlArtifacts, crictlSteps, keptCrictl } from "./runtimes/containerd/crictl.ts";
import { containerdArtifacts } from "./runtimes/containerd/install.ts";
import { containerdSteps } from "./runtimes/containerd/steps.ts";

/** Everything that a node should have, in order. `render`, `diff` and `apply` all start from it. */
export interface Program {
  /** Gives up what has left the plan, and then converges what a node has before it joins a cluster. */
  readonly install: readonly Step[];
  /** Converges what it has only afterwards. */
  readonly settle: readonly Step[];
}

export function compileNode(target: Target, purge = false): Program {
  const distribution = servesCluster(target.plan, target.node) ? distributionOf(target.plan) : undefined;
  const setsUpPods = inCluster(target.plan, target.node) && !isAdopted(target);
  // The containerd of k3s runs only once the node has joined.
  const [earlyImages, lateImages] = isK3s(target.plan.spec) ? [[], imageSteps(target)] : [imageSteps(target), []];
  const [files, services] = [fileSteps(target), serviceSteps(target)];
  const install = [
    ...hostsSteps(target),
    ...ownRegistrySteps(target),
    ...systemSteps(target),
    ...files,
    ...(setsUpPods ? [...prerequisiteSteps(target), ...haproxySteps(target), ...cniSteps(target)] : []),
    ...containerdSteps(target),
    ...crictlSteps(target),
    ...earlyImages,
    ...(setsUpPods ? bridgeSteps(target) : []),
    ...(distribution?.install(target) ?? []),
    ...services,
  ].map((one) => withBundledPackages(one, target));
  const settle = [...(distribution?.settle(target) ?? []), ...lateImages];
  refuseRivals([...files, ...services], [...install, ...settle]);
  const wanted = new Set([...[...install, ...settle].map(({ id }) => id), ...keptCrictl(target)]);
  const unwanted = [...target.facts.owned, ...target.facts.unsettled].filter((id) => !wanted.has(id));
  // A unit that needs the cluster cannot start before the join, though the plan names it too.
  const early = install.filter((one) => !(services.includes(one) && settle.some(({ id }) => id === one.id)));
  return { install: [...releaseSteps(unwanted, purge), ...early], settle };
}

export function stepsOf({ install, settle }: Program): Step[] {
  return [...install, ...settle];
}

/** Newest first, so that a service stops before its files go. */
export function releaseSteps(owned: readonly string[], purge: boolean): Step[] {
  return owned.toReversed().map((id) => step(id, { case: "release", value: { purge } }));
}

export function nodeArtifacts(surveyed: Surveyed): Artifact[] {
  const { plan, node } = surveyed;
  const cluster = servesCluster(plan, node)
    ? [...cniArtifacts(surveyed), ...crictlArtifacts(surveyed), ...distributionOf(plan).artifacts(surveyed)]
    : [];
  return [...ownRegistryArtifacts(surveyed), ...containerdArtifacts(surveyed), ...cluster, ...helmArtifacts(surveyed)];
}
