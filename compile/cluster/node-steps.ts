import { isIP } from "node:net";
import { create } from "@bufbuild/protobuf";
import { kubernetesOf, serviceAddress, taintsOf } from "../../plan/model/cluster.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import {
  type NetworkLeftovers,
  NetworkLeftoversSchema,
  type SubnetRoutes,
  SubnetRoutesSchema,
} from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { KUBELET_ENTRIES, KUBELET_FOLDER } from "../../shared/kubeadm.ts";
import { formatCidr } from "../../shared/values/cidr.ts";
import { formatVersion } from "../../shared/values/version.ts";
import type { Leftovers } from "../core/addon.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import { step } from "../core/steps.ts";
import type { Surveyed, Target } from "../core/target.ts";
import { balancerOf } from "./endpoint.ts";
import { splitOf } from "./setting-problems.ts";

/** The step in which the primary gives these nodes their labels, taints and pod subnets. */
export function nodeSettingsStep(primary: Target, nodes: readonly PlanNode[]): Step {
  const { roleLabelValue, adminKubeconfig: kubeconfig } = distributionOf(primary.plan);
  const described = nodes.map((node) => ({
    name: node.name,
    labels: {
      ...Object.fromEntries(node.roles.map((role) => [`node-role.kubernetes.io/${role}`, roleLabelValue])),
      ...node.labels,
    },
    taints: taintsOf(primary.plan, node),
    podSubnets: [...(primary.resolved.podSubnets.get(node.name) ?? [])],
  }));
  return step("kubernetes:nodes", { case: "nodeSettings", value: { kubeconfig, nodes: described } });
}

export function drainStep({ plan }: Target, nodes: readonly PlanNode[]): Step {
  const value = {
    kubeconfig: distributionOf(plan).adminKubeconfig,
    nodes: nodes.map(({ name }) => name),
    timeoutSeconds: kubernetesOf(plan).drainTimeout,
  };
  return step("kubernetes:drain", { case: "drain", value }, { source: plan.locate("kubernetes", "drainTimeout") });
}

export function nodeReadyStep({ plan, node }: Target, timeoutSeconds: number): Step {
  const { version } = kubernetesOf(plan);
  const value = {
    kubeconfig: distributionOf(plan).nodeKubeconfig,
    node: node.name,
    unit: distributionOf(plan).units(node)[0],
    registeredOnly: !plan.network.makesNodesReady,
    version: formatVersion(version),
    timeoutSeconds,
  };
  return step("kubernetes:ready", { case: "nodeReady", value });
}

/** A node's final checks: it is Ready, and a DNS query from it crosses the pod network and is answered. */
export function verificationSteps(target: Target): Step[] {
  const { plan } = target;
  const { readyTimeout: timeoutSeconds } = kubernetesOf(plan);
  const ready = nodeReadyStep(target, timeoutSeconds);
  if (plan.network.setUpBy === "operator") return [ready];
  return [ready, step("kubernetes:dns", { case: "dnsCheck", value: { ...dnsQueryOf(plan), timeoutSeconds } })];
}

/** A query that every cluster's DNS can answer, with the right address. */
export function dnsQueryOf(plan: Plan): { server: string; name: string; address: string } {
  const name = `kubernetes.default.svc.${kubernetesOf(plan).domain}`;
  return { server: serviceAddress(plan, "dns"), name, address: serviceAddress(plan, "api") };
}

/**
 * The kubelet's paths that a reset removes. Its folder may be a whole disk, or a link to one, that holds other things.
 */
export function kubeletLeftovers(plan: Plan): string[] {
  const { dataDir } = kubernetesOf(plan).kubelet;
  // The kubelet's certificates are always in the default folder. There the agent removes only the entries it knows.
  return [...KUBELET_ENTRIES.map((name) => `${dataDir}/${name}`), `${KUBELET_FOLDER}/pki`, KUBELET_FOLDER];
}

/** What the plan's add-ons and its balancer leave in a node's network, for an agent that takes them from a reset's step. */
export function networkLeftovers({ plan, facts }: Surveyed): NetworkLeftovers | undefined {
  if (!hasFeature(facts, "network-leftovers")) return undefined;
  const kubernetes = kubernetesOf(plan);
  const { network, loadBalancer } = kubernetes;
  const ofAddons = plan.builtInAddons.map(({ leftovers }) => leftovers);
  const all = (kind: Exclude<keyof Leftovers, "routeProtocols" | "hasSubnetRoutes">): string[] =>
    ofAddons.flatMap((leftovers) => leftovers[kind] ?? []);
  const routesSubnets = ofAddons.some(({ hasSubnetRoutes }) => hasSubnetRoutes) && hasFeature(facts, "subnet-routes");
  return create(NetworkLeftoversSchema, {
    links: all("links"),
    lastingLinks: all("lastingLinks"),
    sharedLinks: all("sharedLinks"),
    chainPrefixes: all("chainPrefixes"),
    ruleMarks: all("ruleMarks"),
    cniNetworks: all("cniNetworks"),
    podRanges: network.podCIDR.map(formatCidr),
    routeProtocols: ofAddons.flatMap((leftovers) => leftovers.routeProtocols?.(kubernetes) ?? []),
    subnetRoutes: routesSubnets ? subnetRoutesOf(plan) : undefined,
    setPrefixes: all("setPrefixes"),
    floatingAddress: balancerOf(plan) === "kube-vip" ? loadBalancer.address : undefined,
  });
}

/** A reset resolves no names, so a node that the plan gives no IP address goes by its own name. */
function subnetRoutesOf(plan: Plan): SubnetRoutes {
  const kubernetes = kubernetesOf(plan);
  const lengths = kubernetes.network.podCIDR.map((range) => [formatCidr(range), splitOf(range, kubernetes).size]);
  const nodes = plan.spec.nodes
    .filter((node) => inCluster(plan, node))
    .flatMap(({ name, address, internalAddress, internalAddressV6 }) => [
      internalAddress ?? (isIP(address) ? address : name),
      ...(internalAddressV6 ? [internalAddressV6] : []),
    ]);
  return create(SubnetRoutesSchema, { prefixLengths: Object.fromEntries(lengths), nodes });
}
