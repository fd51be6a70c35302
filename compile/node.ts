import { inCluster, pullsImages, servesCluster } from "../plan/model/nodes.ts";
import { harmToAgent } from "../shared/agent-paths.ts";
import { CONFIG_FILE } from "../shared/containerd/names.ts";
import { DAEMON_FILE } from "../shared/docker/names.ts";
import { dropInOf } from "../shared/drop-ins.ts";
import { KkError, problem } from "../shared/errors.ts";
import type { Step } from "../shared/gen/kkctl/v1/step_pb.ts";
import { HARBOR } from "../shared/own-registry.ts";
import { helmArtifacts } from "./addons/helm.ts";
import { haproxySteps } from "./cluster/endpoint.ts";
import { firewallSteps } from "./cluster/firewall.ts";
import { hostsSteps } from "./cluster/hosts-file.ts";
import { cniArtifacts, cniSteps, prerequisiteSteps } from "./cluster/prerequisites.ts";
import type { Artifact } from "./core/artifact.ts";
import { distributionOf } from "./core/plan.ts";
import { planFor } from "./core/pools.ts";
import { moveOf } from "./core/runtime.ts";
import { serviceStep, step } from "./core/steps.ts";
import { type Surveyed, setsUpKubernetes, type Target } from "./core/target.ts";
import { withBundledPackages } from "./host/packages.ts";
import { fileSteps, serviceSteps, systemSteps } from "./host/settings.ts";
import { clockSteps, timeFirewallSteps } from "./host/time.ts";
import { imageSteps } from "./images/planned.ts";
import { ownRegistryArtifacts, ownRegistrySteps, registryFirewallSteps } from "./registry/own-registry.ts";

/** Everything that a node should have, in order. `render`, `diff` and `apply` all start from it. */
export interface NodeProgram {
  /** Gives up what has left the plan, and then converges what a node has before it joins a cluster. */
  readonly install: readonly Step[];
  /** Converges what it has only afterwards. */
  readonly settle: readonly Step[];
}

const STATIC_POD = /^\/etc\/kubernetes\/manifests\/(etcd|kube-(apiserver|controller-manager|scheduler))\.yaml$/;

export function compileNode(given: Target, purge = false): NodeProgram {
  const target = { ...given, plan: planFor(given) };
  const { plan, node } = target;
  const distribution = servesCluster(plan, node) ? plan.distribution : undefined;
  const runtime = pullsImages(plan, node) ? plan.runtime : undefined;
  const setsUpPods = setsUpKubernetes(target);
  const [earlyImages, lateImages] = runtime?.startsWithCluster ? [[], imageSteps(target)] : [imageSteps(target), []];
  const [files, services] = [fileSteps(target), serviceSteps(target)];
  const registry = ownRegistrySteps(target);
  // The registry comes first, and may bring what the cluster needs too, such as Docker.
  const isKept = (one: Step, at: number, all: readonly Step[]): boolean => {
    const isShared = registry.some(({ id }) => id === one.id) && !files.includes(one) && !services.includes(one);
    return !isShared || all.findIndex(({ id }) => id === one.id) === at;
  };
  const install = [
    ...hostsSteps(target),
    // Certificates and package lists are judged by the clock.
    ...clockSteps(target),
    ...registry,
    ...systemSteps(target),
    ...files,
    ...(setsUpPods ? [...prerequisiteSteps(target), ...haproxySteps(target), ...cniSteps(target)] : []),
    ...(inCluster(plan, node) ? plan.builtInAddons.flatMap((addon) => addon.packageSteps?.(target) ?? []) : []),
    ...(runtime?.steps(target) ?? []),
    ...earlyImages,
    ...(setsUpPods ? plan.builtInAddons.flatMap((addon) => addon.nodeSteps?.(target) ?? []) : []),
    ...(distribution?.install(target) ?? []),
    ...services,
    // These come after the services, one of which may be the firewall.
    ...timeFirewallSteps(target),
    ...registryFirewallSteps(target),
    ...firewallSteps(target),
  ]
    .filter(isKept)
    .map((one) => withBundledPackages(one, target));
  const settle = [...(distribution?.settle(target) ?? []), ...lateImages];
  refuseConflicts([...files, ...services], [...install, ...settle]);
  const wanted = new Set([...[...install, ...settle].map(({ id }) => id), ...(runtime?.retainedSteps(target) ?? [])]);
  const unwanted = [...target.facts.owned, ...target.facts.unsettled].filter((id) => !wanted.has(id));
  // A unit that needs the cluster cannot start before the join, though the plan names it too.
  const early = install.filter((one) => !(services.includes(one) && settle.some(({ id }) => id === one.id)));
  const move = runtime && moveOf(target);
  if (!move) return { install: [...unmanageSteps(unwanted, purge), ...early], settle };
  const [before, after] = [false, true].map((late) => unwanted.filter((id) => move.isNeededUntilThen(id) === late));
  const moving = [...move.steps(target), ...unmanageSteps(after ?? [], purge)];
  return { install: [...unmanageSteps(before ?? [], purge), ...early, ...moving], settle };
}

export function stepsOf({ install, settle }: NodeProgram): Step[] {
  return [...install, ...settle];
}

/** Steps that give up these resources. The newest goes first, so that a service stops before its files go. */
export function unmanageSteps(owned: readonly string[], purge: boolean): Step[] {
  // Harbor's Docker may have come to use a containerd that was installed later, and needs that to stop Harbor.
  const isHarbor = (id: string): number => Number(id === serviceStep(HARBOR.unit).id);
  return owned
    .toReversed()
    .sort((a, b) => isHarbor(b) - isHarbor(a))
    .map((id) => step(id, { case: "release", value: { purge } }));
}

/** The published files that a node's steps need. */
export function nodeArtifacts(surveyed: Surveyed): Artifact[] {
  const { plan, node } = surveyed;
  const cluster = servesCluster(plan, node)
    ? [...cniArtifacts(surveyed), ...distributionOf(plan).artifacts(surveyed)]
    : [];
  const runtime = pullsImages(plan, node) ? plan.runtime.artifacts(surveyed) : [];
  return [...ownRegistryArtifacts(surveyed), ...runtime, ...cluster, ...helmArtifacts(surveyed)];
}

/**
 * Refuses a file or service of the plan that clashes with kkctl's own. The later step would silently win at every
 * apply.
 */
function refuseConflicts(given: readonly Step[], all: readonly Step[]): void {
  const ofPlan = new Set(given);
  const own = all.filter((step) => !ofPlan.has(step));
  const problems = given.flatMap((step) => {
    const advice = harmToAgent(step) ?? own.map((other) => conflictOf(step, other)).find(Boolean);
    return advice ? [problem({ code: "plan-invalid", ...advice, source: step.source })] : [];
  });
  if (problems.length > 0) throw new KkError(problems);
}

function conflictOf({ kind }: Step, { kind: own }: Step): { message: string; remedy: string } | undefined {
  if (kind.case === "service" && own.case === "service" && kind.value.unit === own.value.unit) {
    const differs = (field: "enabled" | "running"): boolean =>
      (own.value[field] ?? kind.value[field]) !== kind.value[field];
    if (!differs("enabled") && !differs("running")) return undefined;
    return { message: `kkctl manages ${own.value.unit} itself, and needs it otherwise`, remedy: "Remove this entry." };
  }
  const path = pathOf(kind);
  const shared = own.case === "controlPlane" ? STATIC_POD.test(path ?? "") : path === pathOf(own);
  const isPart = own.case === "block" || own.case === "chronySources";
  if (path === undefined || !shared || (kind.case === "block" && isPart)) return undefined;
  return {
    message: `kkctl writes ${path} itself, from other fields of the plan`,
    remedy: isPart ? "Give only your own lines, with `block: true`." : "Remove this entry, and use those.",
  };
}

function pathOf(kind: Step["kind"]): string | undefined {
  switch (kind.case) {
    case "file":
    case "block":
    case "chronySources":
      return kind.value.path;
    case "timeZone":
      return "/etc/localtime";
    case "containerd":
      return CONFIG_FILE;
    case "docker":
      return DAEMON_FILE;
    case "dockerLogins":
      return kind.value.onlyIfPresent ? undefined : kind.value.path;
    default:
      return dropInOf(kind)?.path;
  }
}
