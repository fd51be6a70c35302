import { kubernetesOf } from "../../plan/model/cluster.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { formatCidr } from "../../shared/values/cidr.ts";
import { formatVersion } from "../../shared/values/version.ts";
import { dnsQueryOf, nodeReadyStep } from "../cluster/node-steps.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import { step } from "../core/steps.ts";
import { addressOf, type Target } from "../core/target.ts";
import type { GraphBuilder } from "./builder.ts";
import { isAsPlanned, type NodeWork, situationOf } from "./work.ts";

/** Each node probes this many of those after it. That is every pair of a small cluster, and grows linearly in a large one. */
const MOST_PEERS = 8;
/** The time that the check's pods have beyond its waits. */
const SPARE_SECONDS = 300;

/** What the run has done by the time of the check. */
export interface NetworkCheckInput {
  readonly works: readonly NodeWork[];
  readonly primary: Target;
  readonly changesPlugin: boolean;
  /** The tasks, by node, whose failure the run goes on from. Such a node is left out of the check. */
  readonly budgeted: ReadonlyMap<string, string[]>;
}

/**
 * Adds the tasks that prove the pod network on the nodes that are new or upgraded, or whose record does not have this
 * network. Nodes are noted as proven only once all probes have passed, so the next apply repeats a check that failed.
 */
export function addNetworkCheck(graph: GraphBuilder, input: NetworkCheckInput): void {
  const { works, primary, changesPlugin, budgeted } = input;
  const { plan } = primary;
  const { network, readyTimeout } = kubernetesOf(plan);
  if (!hasFeature(primary.facts, "network-check")) return;
  const able = works.filter(canTakePart);
  if (!network.check || plan.network.setUpBy === "operator") {
    addForgiving(graph, able, primary);
    return;
  }
  const proven = fingerprintOf(plan);
  const isDue = (work: NodeWork): boolean =>
    changesPlugin ||
    ["joining", "upgrading"].includes(situationOf(work)) ||
    work.target.facts.kubernetes?.networkProven !== proven;
  const ring = able.map(({ target }) => target);
  const due = new Set(able.filter(isDue).map(({ target }) => target));
  const probes = ring
    .map((target, at) => ({ target, peers: peersOf(ring, at).filter((peer) => due.has(target) || due.has(peer)) }))
    .filter(({ target, peers }) => due.has(target) || peers.length > 0);
  const involved = [...new Set(probes.flatMap(({ target, peers }) => [target, ...peers]))];
  if (involved.length === 0) return;

  graph.nextWave();
  const ready = new Map(
    involved.map((target) => {
      const steps = [...(due.has(target) ? [recordStep("")] : []), nodeReadyStep(target, readyTimeout)];
      return [target, graph.add(target.node, "ready", steps, { after: budgeted.get(target.node.name) })];
    }),
  );
  graph.nextWave();
  const lifetimeSeconds = 2 * readyTimeout + SPARE_SECONDS + involved.length;
  const started = graph.add(primary.node, "check-pods", [podsStep(primary, involved, lifetimeSeconds)]);
  const answering = new Map(
    involved.map((target) => {
      const value = { node: target.node.name, socket: plan.runtime.socket, lifetimeSeconds };
      const steps = [step("network-check:responder", { case: "checkResponder", value })];
      return [target, graph.add(target.node, "answer", steps, { after: [...started, ...(ready.get(target) ?? [])] })];
    }),
  );
  graph.nextWave();
  const probed = new Map<Target, string[]>();
  for (const { target, peers } of probes) {
    const after = [...started, ...[target, ...peers].flatMap((one) => answering.get(one) ?? [])];
    const task = graph.add(target.node, "probe", [probeStep(target, peers)], { after });
    for (const one of [target, ...peers]) probed.set(one, [...(probed.get(one) ?? []), ...task]);
  }
  graph.nextWave();
  graph.add(primary.node, "check-pods", [podsStep(primary, [])]);
  // A run that is limited to one node of several has shown nothing about the paths between them.
  if (ring.length === 1 && plan.spec.nodes.filter((node) => inCluster(plan, node)).length > 1) return;
  for (const target of due) graph.add(target.node, "proven", [recordStep(proven)], { after: probed.get(target) });
}

/** A control plane that is down, and that the run leaves alone, gets only a warning. */
function canTakePart(work: NodeWork): boolean {
  const { plan, node, facts } = work.target;
  const isDown = Boolean(facts.kubernetes?.api?.failure) && isAsPlanned(work);
  return inCluster(plan, node) && hasFeature(facts, "network-check") && !isDown;
}

/** Clears what a failed check left, for a plan that has since turned the check off. */
function addForgiving(graph: GraphBuilder, works: readonly NodeWork[], primary: Target): void {
  const failed = works.filter(({ target }) => target.facts.kubernetes?.networkFailure);
  if (failed.length === 0) return;
  graph.nextWave();
  graph.add(primary.node, "check-pods", [podsStep(primary, [])]);
  for (const { target } of failed) graph.add(target.node, "proven", [recordStep("")]);
}

function peersOf(ring: readonly Target[], at: number): Target[] {
  const count = Math.min(MOST_PEERS, ring.length - 1);
  return Array.from({ length: count }, (_, step) => ring[(at + step + 1) % ring.length] ?? []).flat();
}

/** Stands for all the settings whose change calls for a new check. */
function fingerprintOf(plan: Plan): string {
  const { version, network, kubeProxy, dns } = kubernetesOf(plan);
  const ranges = [...network.podCIDR, ...network.serviceCIDR].map(formatCidr);
  const plugin = [network.plugin, network.installFrom, network.version, network.values];
  const settings = [formatVersion(version), ranges, plugin, kubeProxy.config, dns.imageTag, dns.corefile];
  return digestOf(JSON.stringify([...settings, plan.spec.firewall]));
}

function recordStep(proven: string): Step {
  return step("network-check:record", { case: "networkRecord", value: { proven } });
}

function podsStep(primary: Target, on: readonly Target[], lifetimeSeconds = 0): Step {
  const { plan } = primary;
  const distribution = distributionOf(plan);
  const value = {
    kubeconfig: distribution.adminKubeconfig,
    nodes: on.map(({ node }) => node.name),
    image: distribution.idleImage(primary),
    timeoutSeconds: kubernetesOf(plan).readyTimeout,
    lifetimeSeconds,
  };
  return step("network-check:pods", { case: "checkPods", value }, { source: plan.locate("kubernetes", "network") });
}

function probeStep(target: Target, peers: readonly Target[]): Step {
  const { plan } = target;
  const kubernetes = kubernetesOf(plan);
  const dns = dnsQueryOf(plan);
  const [own, ...others] = [target, ...peers].map(({ node }) => ({
    name: node.name,
    address: addressOf(target, node),
  }));
  const value = {
    own,
    peers: others,
    carrier: plan.network.carrier(kubernetes),
    dnsServer: dns.server,
    dnsName: dns.name,
    dnsAnswer: dns.address,
    timeoutSeconds: kubernetes.readyTimeout,
  };
  return step("network-check:probe", { case: "networkProbe", value }, { source: plan.locate("kubernetes", "network") });
}
