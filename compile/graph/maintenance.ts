import type { MessageInitShape } from "@bufbuild/protobuf";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { inCluster, isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { Rollout } from "../../plan/schema/rollout.ts";
import { Cordon, type Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { PatchWork, RebootSchema, RebootWork } from "../../shared/gen/kkctl/v1/maintenance_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { apiServerPort } from "../cluster/endpoint.ts";
import { quorumCheckSteps } from "../cluster/etcd.ts";
import { drainStep, nodeReadyStep } from "../cluster/node-steps.ts";
import { distributionOf } from "../core/plan.ts";
import { step } from "../core/steps.ts";
import {
  addressOf,
  clusterNodes,
  hasJoined,
  holdsQuorum,
  type Surveyed,
  selects,
  type Target,
} from "../core/target.ts";
import { serviceSteps } from "../host/settings.ts";
import type { GraphBuilder } from "./builder.ts";
import { healthSteps, hookSteps } from "./guarded.ts";
import { splitIntoWaves, type Wave } from "./rollout.ts";

/** A node that is to be patched, rebooted or uncordoned, under the revision that it has. */
export interface Visit {
  readonly target: Target;
  /** The units that must be up afterwards. */
  readonly units: readonly string[];
  /** Whether it is expected to reboot, and so is drained first. */
  readonly reboots: boolean;
  /** Whether an earlier run stopped in the middle of this node. */
  readonly isUnfinished: boolean;
}

/** What is done to each node. `token` is new for each run. */
export interface Service {
  readonly patch?: PatchWork;
  readonly reboot?: RebootWork;
  readonly token: string;
}

const DEFAULT_REBOOT_SECONDS = 30 * 60;

/** The packages that a patch leaves alone. Upgrading one restarts pods, or the agent that is upgrading it. */
const KEPT_PACKAGES = [
  ...["kubelet", "kubeadm", "kubectl", "kubernetes*", "cri-tools*", "etcd", "etcd-server", "k3s*"],
  ...["containerd", "containerd.io", "runc", "containernetworking-plugins", "cri-o*", "cri-dockerd"],
  ...["docker", "docker.io", "docker-cli", "docker-ce*", "moby-*"],
  ...["kkctl", "kk-agent", "kk-coordinator"],
];

/** The nodes' cordons by name, if these are the facts of a control plane that serves and can tell. */
export function cordonsIn({ kubernetes }: Facts): Map<string, Cordon> | undefined {
  const nodes = kubernetes?.api?.nodes ?? [];
  return nodes.some(({ cordon }) => cordon) ? new Map(nodes.map(({ name, cordon }) => [name, cordon])) : undefined;
}

/** The step that patches a node. With `refresh`, it is the one to inspect. */
export function patchStep(surveyed: Surveyed, { securityOnly, reboot }: PatchWork, { refresh = false } = {}): Step {
  const { packages, containerd, docker } = surveyed.plan.spec;
  const pinned = packages.filter(({ version, select }) => version && selects(select, surveyed));
  const keep = [
    ...KEPT_PACKAGES,
    ...(containerd?.package ? [containerd.package] : []),
    ...(docker?.package ? [docker.package] : []),
    ...pinned.map(({ name }) => name),
  ];
  return step("patch", { case: "patch", value: { securityOnly, keep, refresh, rebootFollows: reboot !== undefined } });
}

/**
 * Orders the visits. Unfinished nodes go first and one at a time, as what stopped them may stop the next. Workers
 * follow from the canary on, and last the control planes, one at a time.
 */
export function wavesOf(visits: readonly Visit[], rollout: Rollout): Wave<Visit>[] {
  const alone = (visit: Visit): Wave<Visit> => ({ items: [visit], canary: true });
  const fresh = visits.filter(({ isUnfinished }) => !isUnfinished);
  return [
    ...visits.filter(({ isUnfinished }) => isUnfinished).map(alone),
    ...splitIntoWaves(
      fresh.filter(({ target }) => !holdsQuorum(target)),
      rollout,
    ),
    ...fresh.filter(({ target }) => holdsQuorum(target)).map(alone),
  ];
}

/** Adds the tasks of a patch or a reboot. Only a cluster has a primary, which drains and uncordons the nodes. */
export function addService(
  graph: GraphBuilder,
  waves: readonly Wave<Visit>[],
  service: Service,
  primary: Target | undefined,
): void {
  for (const { items, canary } of waves) {
    graph.nextWave();
    const members = items.filter(({ target }) => isKubeletNode(target));
    const leaving = members.filter((visit) => isDrained(visit, service)).map(({ target }) => target.node);
    const drained =
      primary && leaving.length > 0
        ? graph.add(primary.node, "drain", [drainStep(primary, leaving)], { onBehalfOf: namesOf(leaving) })
        : [];
    for (const visit of items) {
      const { node, facts } = visit.target;
      const served = graph.add(node, service.patch ? "patch" : "reboot", visitSteps(visit, service), {
        after: drained,
        // With it the node records a debt until its checks pass. It must not settle that of a revision.
        membership: !facts.debt || facts.debt.maintenance ? facts.membership : undefined,
        downtimeSeconds: visit.reboots ? rebootSeconds(visit, service) : 0,
        budgeted: !canary && !visit.reboots,
      });
      if (!primary || !members.includes(visit) || !(leaving.includes(node) || visit.isUnfinished)) continue;
      const lift = cordonStep(primary, [node], Cordon.NONE, Cordon.BY_RUN);
      graph.add(primary.node, "uncordon", [lift], { after: served, onBehalfOf: [node.name] });
    }
  }
  if (!primary || !waves.some(({ items }) => items.some((visit) => isDrained(visit, service)))) return;
  graph.nextWave();
  graph.add(primary.node, "spread", distributionOf(primary.plan).spreadPods?.(primary) ?? []);
}

/** Whether a node is drained for its reboot. The pods of a cluster's only node have nowhere to go. */
export function isDrained({ target, reboots }: Visit, { reboot }: Service): boolean {
  return reboots && !reboot?.withoutDrain && isKubeletNode(target) && clusterNodes(target).length > 1;
}

/** Adds the tasks that take nodes out of service. All are cordoned first, so that no pod moves to one that is next. */
export function addDrains(graph: GraphBuilder, nodes: readonly PlanNode[], primary: Target): void {
  graph.add(primary.node, "cordon", [cordonStep(primary, nodes, Cordon.DRAINING)], { onBehalfOf: namesOf(nodes) });
  for (const { items } of splitIntoWaves(nodes, primary.plan.spec.rollout)) {
    graph.nextWave();
    const steps = [drainStep(primary, items), cordonStep(primary, items, Cordon.DRAINED, Cordon.DRAINING)];
    graph.add(primary.node, "drain", steps, { onBehalfOf: namesOf(items) });
  }
}

/** Adds the tasks that put nodes back in service, each once it has shown that it is well. */
export function addUncordons(graph: GraphBuilder, waves: readonly Wave<Visit>[], primary: Target): void {
  for (const { items } of waves) {
    graph.nextWave();
    const checked = items.flatMap((visit) => graph.add(visit.target.node, "check", wellnessSteps(visit)));
    const nodes = items.map(({ target }) => target.node);
    const options = { after: checked, onBehalfOf: namesOf(nodes) };
    graph.add(primary.node, "uncordon", [cordonStep(primary, nodes, Cordon.NONE)], options);
  }
}

function visitSteps(visit: Visit, service: Service): Step[] {
  const { target, reboots, isUnfinished } = visit;
  const { patch, reboot, token } = service;
  const value: MessageInitShape<typeof RebootSchema> = {
    token,
    ifNeeded: patch !== undefined || reboot?.ifNeeded,
    timeoutSeconds: rebootSeconds(visit, service),
  };
  const work = [
    ...(patch ? [patchStep(target, patch)] : []),
    ...(reboots ? [step("reboot", { case: "reboot", value })] : []),
  ];
  // The member is checked again just before it goes down, as an upgrade can take long.
  const quorum = isServer(target) ? quorumCheckSteps(target) : [];
  const guarded = work.flatMap((one, index) => (index > 0 ? [...quorum, one] : [one]));
  // An unfinished node may have come back after its run had given up.
  const starts = reboots || isUnfinished ? serviceSteps(target).filter(needsStartAfterBoot) : [];
  const back = [...starts, ...(reboots ? returnSteps(target) : [])];
  return [
    ...quorum,
    ...hookSteps(target, "before"),
    ...guarded,
    ...back,
    ...hookSteps(target, "after"),
    ...wellnessSteps(visit),
    ...(patch ? [step("patch:passed", { case: "patchPassed", value: {} })] : []),
  ];
}

function needsStartAfterBoot({ kind }: Step): boolean {
  return kind.case === "service" && kind.value.running === true && !kind.value.enabled;
}

/** The waits for a node to be in its cluster again, so that an `after` hook finds it there. */
function returnSteps(target: Target): Step[] {
  if (!isKubeletNode(target)) return [];
  const { plan, node } = target;
  const ready = nodeReadyStep(target, kubernetesOf(plan).readyTimeout);
  // Half way through an upgrade, the kubelet is of neither revision's version for certain.
  if (ready.kind.case === "nodeReady") ready.kind.value.version = "";
  if (!isControlPlane(node)) return [ready];
  const access = { case: "api", value: { address: addressOf(target, node), port: apiServerPort(plan) } } as const;
  const kubeconfig = distributionOf(plan).adminKubeconfig;
  return [step("kubernetes:api", { case: "serverReady", value: { access, kubeconfig } }), ready];
}

function wellnessSteps({ target, units, reboots }: Visit): Step[] {
  return [...healthSteps(target, units), ...(reboots ? [] : returnSteps(target))];
}

function cordonStep(primary: Target, nodes: readonly PlanNode[], to: Cordon, from?: Cordon): Step {
  const value = { kubeconfig: distributionOf(primary.plan).adminKubeconfig, nodes: namesOf(nodes), to, from };
  return step("kubernetes:cordon", { case: "setCordon", value });
}

function rebootSeconds({ target }: Visit, { reboot }: Service): number {
  return reboot?.timeoutSeconds || Math.max(DEFAULT_REBOOT_SECONDS, target.plan.spec.rollout.waitForAgent ?? 0);
}

const namesOf = (nodes: readonly PlanNode[]): string[] => nodes.map(({ name }) => name);
const isKubeletNode = (target: Target): boolean => inCluster(target.plan, target.node) && hasJoined(target);
const isServer = ({ facts }: Target): boolean => facts.kubernetes?.etcd !== undefined;
