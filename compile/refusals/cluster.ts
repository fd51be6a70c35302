import { isIP } from "node:net";
import { endpointOf, kubernetesOf } from "../../plan/model/cluster.ts";
import { etcdPlacement } from "../../plan/model/etcd.ts";
import { inCluster, isControlPlane } from "../../plan/model/nodes.ts";
import type { Plan } from "../../plan/plan.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { formatCidr } from "../../shared/values/cidr.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { compareVersions, parseVersion } from "../../shared/values/version.ts";
import { addonPluginOf, chartPluginOf, pluginManifestOf } from "../addons/networks/published.ts";
import { apiServerPort } from "../cluster/endpoint.ts";
import { hasJoined, type Surveyed } from "../core/target.ts";
import { adoptedControlPlane } from "../distributions/adopted/cluster.ts";
import { isAdopted, isMarked } from "../distributions/adopted/nodes.ts";
import { etcdSkewRefusals, versionRefusals } from "./version-skew.ts";

/** Fields under `kubernetes` that a cluster keeps for life. */
const FIXED: Record<string, (plan: Plan) => string | number> = {
  distribution: (plan) => kubernetesOf(plan).distribution,
  endpoint: (plan) => formatHostPort(endpointOf(plan)),
  "loadBalancer.type": (plan) => `one with API servers on port ${apiServerPort(plan)}`,
  domain: (plan) => kubernetesOf(plan).domain,
  "network.podCIDR": (plan) => kubernetesOf(plan).network.podCIDR.map(formatCidr).join(","),
  "network.serviceCIDR": (plan) => kubernetesOf(plan).network.serviceCIDR.map(formatCidr).join(","),
  "network.nodeMaskSize": (plan) => kubernetesOf(plan).network.nodeMaskSize,
  "network.nodeMaskSizeV6": (plan) => kubernetesOf(plan).network.nodeMaskSizeV6,
  "network.plugin": (plan) => kubernetesOf(plan).network.plugin,
  etcd: etcdPlacement,
  "etcd.dataDir": (plan) => kubernetesOf(plan).etcd.dataDir,
  "kubelet.dataDir": (plan) => kubernetesOf(plan).kubelet.dataDir,
};

/** What the nodes, as they were found, rule out. `before` is the plan as it was last applied. */
export function clusterRefusals(plan: Plan, before: Plan | undefined, found: readonly Surveyed[]): Problem[] {
  const joined = plan.spec.kubernetes ? found.filter(hasJoined) : [];
  const adopting = adoptedControlPlane(plan, found) !== undefined;
  const belongs = (surveyed: Surveyed): boolean =>
    surveyed.facts.kubernetes?.managed || (adopting ? isAdopted(surveyed) : isMarked(surveyed));
  const members = joined.filter(belongs);
  const strangers = joined.filter((surveyed) => inCluster(plan, surveyed.node) && !belongs(surveyed));
  const earlier = new Map(before?.spec.nodes.map((node) => [node.name, node]));
  return [
    ...found.flatMap(ofAnotherPlan),
    ...(plan.spec.kubernetes || before ? [] : found.flatMap(inheritedCluster)),
    ...strangers.map(foreignCluster),
    ...severalClusters(members),
    ...members.flatMap((member) => changedNode(member, earlier.get(member.node.name))),
    ...(members.length > 0 && before?.spec.kubernetes
      ? [...changedFields(plan, before, adopting), ...staleCrds(plan, before)]
      : []),
    ...versionRefusals(plan, members),
    ...(plan.spec.kubernetes && !adopting ? etcdSkewRefusals(plan, before, found) : []),
  ];
}

function ofAnotherPlan({ plan, node, facts: { membership } }: Surveyed): Problem[] {
  if (!membership?.plan || membership.plan === plan.name) return [];
  return [
    problem({
      code: "change-refused",
      message: `the host belongs to the plan ${membership.plan}`,
      remedy: `Take it out of that plan with --remove-node, or reset that plan. If it was down when it left that plan, it has yet to be cleaned: first apply a plan named ${membership.plan} that lists it again.`,
      nodes: [node.name],
    }),
  ];
}

/** After a take-over there is no stored plan to show that this one leaves the cluster out. */
function inheritedCluster({ plan, node, facts }: Surveyed): Problem[] {
  if (!(facts.kubernetes?.managed || isMarked({ facts })) || facts.membership?.plan !== plan.name) return [];
  return [
    problem({
      code: "change-refused",
      message: `the host is in the cluster of the plan ${plan.name}, and this plan leaves out spec.kubernetes`,
      remedy: "Take over with the plan that made the cluster.",
      nodes: [node.name],
    }),
  ];
}

function foreignCluster({ node, facts }: Surveyed): Problem {
  return problem({
    code: "change-refused",
    message: "the host is part of a Kubernetes cluster that kkctl did not make",
    remedy: `Take it out of that cluster and run ${facts.kubernetes?.k3s ? "k3s's uninstall script" : "`kubeadm reset`"} on it, or leave it out of the plan.${facts.kubernetes?.k3s ? "" : " To adopt that cluster, list all its control planes, which must answer."}`,
    nodes: [node.name],
  });
}

function severalClusters(members: readonly Surveyed[]): Problem[] {
  const reference = members.find(({ node }) => isControlPlane(node)) ?? members[0];
  const others = members.filter(({ facts }) => facts.kubernetes?.caHash !== reference?.facts.kubernetes?.caHash);
  if (others.length === 0) return [];
  return [
    problem({
      code: "change-refused",
      message: `the host is in another cluster than ${reference?.node.name}: their CAs differ`,
      remedy: "Check its address. To move it here, remove it with --remove-node and add it again.",
      nodes: others.map(({ node }) => node.name),
    }),
  ];
}

function changedNode({ plan, node, facts }: Surveyed, earlier: PlanNode | undefined): Problem[] {
  const refuse = (field: string, message: string): Problem[] => [
    problem({
      code: "change-refused",
      message,
      remedy: `Put it back, or take the node out with --remove-node ${node.name} and add it again.`,
      nodes: [node.name],
      source: plan.locate("nodes", plan.spec.nodes.indexOf(node), field),
    }),
  ];
  if (!inCluster(plan, node) || facts.kubernetes?.controlPlane !== isControlPlane(node)) {
    const role = facts.kubernetes?.controlPlane ? "a control plane" : "a worker";
    return refuse("roles", `the node joined as ${role}, and its roles cannot change that`);
  }
  const [was = "", is = ""] = [earlier, node].map((version) => version?.internalAddress ?? version?.address);
  if (!isIP(was) || !isIP(is) || was === is) return [];
  return refuse("internalAddress", `the node joined with the address ${was}, which cannot change to ${is}`);
}

/** An adopted cluster's etcd is compared with what runs, whatever an earlier plan called it. */
function changedFields(plan: Plan, before: Plan, adopting: boolean): Problem[] {
  return Object.entries({ ...FIXED, ...(adopting ? {} : fixedOfPlugin(plan, before)) })
    .filter(([field]) => !(adopting && field.startsWith("etcd")))
    .filter(([, read]) => read(plan) !== read(before))
    .filter(([field]) => field !== "network.plugin" || !gainsPlugin(plan, before))
    .map(([field, read]) =>
      problem({
        code: "change-refused",
        message: `kubernetes.${field} cannot change on a running cluster: it is ${read(before)}, not ${read(plan)}`,
        remedy: "Put it back, or build a new cluster with the new value.",
        source: plan.locate("kubernetes", ...field.split(".")),
      }),
    );
}

/** A chart and a manifest make other objects, so a change between them would take the pods' network away. */
function fixedOfPlugin(plan: Plan, before: Plan): typeof FIXED {
  const networkOf = (either: Plan): KubernetesSpec["network"] => kubernetesOf(either).network;
  if (networkOf(plan).plugin !== networkOf(before).plugin) return {};
  const manifest = pluginManifestOf(kubernetesOf(plan));
  if (!manifest || !pluginManifestOf(kubernetesOf(before))) {
    return { "network.installFrom": (either) => networkOf(either).installFrom ?? "chart" };
  }
  return Object.fromEntries(
    manifest.fixedValues.map((key) => [
      `network.values.${key}`,
      (either: Plan) => String(manifest.values.parse(networkOf(either).values)[key]),
    ]),
  );
}

/** The bridge is not among those that can come later, as the controller manager has given out subnets by then. */
function gainsPlugin(plan: Plan, before: Plan): boolean {
  return kubernetesOf(before).network.plugin === "none" && addonPluginOf(kubernetesOf(plan)) !== undefined;
}

function staleCrds(plan: Plan, before: Plan): Problem[] {
  const plugin = chartPluginOf(kubernetesOf(plan));
  if (!plugin?.upgradesCrdsFrom || plugin !== chartPluginOf(kubernetesOf(before))) return [];
  const { plugin: name, version = plugin.version } = kubernetesOf(plan).network;
  const [was, wanted] = [parseVersion(kubernetesOf(before).network.version ?? plugin.version), parseVersion(version)];
  if (wanted.minor === was.minor || compareVersions(wanted, parseVersion(plugin.upgradesCrdsFrom)) >= 0) return [];
  return [
    problem({
      code: "change-refused",
      message: `${name} ${version} would run with the CRDs of ${was.major}.${was.minor}, which Helm does not upgrade`,
      remedy: `Stay on ${was.major}.${was.minor}, or go to ${plugin.upgradesCrdsFrom} or later.`,
      source: plan.locate("kubernetes", "network", "version"),
    }),
  ];
}
