import { nearest } from "../../plan/mistakes.ts";
import { etcdPlacement } from "../../plan/model/etcd.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import type { FieldPath, Plan } from "../../plan/plan.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";
import { isTable, type Table } from "../../shared/containerd/tables.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { PKI } from "../../shared/kubeadm.ts";
import { formatCidr } from "../../shared/values/cidr.ts";
import { atLeast } from "../../shared/values/version.ts";
import { takesNodeSubnets } from "../addons/networks/published.ts";
import { isK3s } from "../distributions/k3s/unit.ts";
import { flagPaths, isWithin } from "../distributions/kubeadm/volumes.ts";
import { type KnownFields, KUBE_PROXY_FIELDS, KUBELET_FIELDS } from "./known-fields.ts";

/** The path is under `kubernetes`. */
type Finding = readonly [path: FieldPath, message: string, remedy: string];

const DEFAULT_MAX_PODS = 110;
/** kubeadm and the controller manager split a range into 2^16 subnets at most. */
const MOST_SUBNET_BITS = 16;
/** kubeadm's limit, up to 1.34 at least. */
const MOST_SERVICE_BITS = 20;

/**
 * Settings of the cluster that do not add up, and warnings of those that look wrong. They are not among the checks
 * that parse a plan, since a stored revision that fails one must still open.
 */
export function settingProblems(plan: Plan): Problem[] {
  const { kubernetes } = plan.spec;
  if (!kubernetes) return [];
  const mistakes = [...podSubnets(plan, kubernetes), ...serviceRanges(plan, kubernetes), ...kubeletLimits(kubernetes)];
  const doubts = [
    ...unknownFields("the kubelet", kubernetes.kubelet.config, KUBELET_FIELDS, ["kubelet", "config"]),
    ...unknownFields("kube-proxy", kubernetes.kubeProxy.config, KUBE_PROXY_FIELDS, ["kubeProxy", "config"]),
    ...podsPerNode(kubernetes),
    ...unseenByEtcd(plan, kubernetes),
  ];
  const at = ([path, message, remedy]: Finding): Pick<Problem, "message" | "remedy" | "source"> => ({
    message,
    remedy,
    source: plan.locate("kubernetes", ...path),
  });
  return [
    ...mistakes.map((found) => problem({ code: "plan-invalid", ...at(found) })),
    ...doubts.map((found) => problem({ code: "setting-in-doubt", ...at(found), warning: true })),
  ];
}

function podSubnets(plan: Plan, kubernetes: KubernetesSpec): Finding[] {
  const { podCIDR, nodeMaskSize, nodeMaskSizeV6 } = kubernetes.network;
  const nodes = plan.spec.nodes.filter((node) => inCluster(plan, node)).length;
  return podCIDR.flatMap((range): Finding[] => {
    const [field, planned] = range.family === 4 ? ["nodeMaskSize", nodeMaskSize] : ["nodeMaskSizeV6", nodeMaskSizeV6];
    const flags = kubernetes.controllerManager.extraArgs;
    const size = Number(flags[`node-cidr-mask-size-ipv${range.family}`] ?? flags["node-cidr-mask-size"]) || planned;
    const [path, bits] = [["network", "podCIDR"], size - range.prefix];
    if (bits > MOST_SUBNET_BITS && (range.family === 6 || !isK3s(plan.spec))) {
      const message = `Kubernetes cannot split ${formatCidr(range)} into subnets as small as /${size}`;
      return [[path, message, `Use a range of /${size - MOST_SUBNET_BITS} or narrower, or a shorter ${field}.`]];
    }
    if (!takesNodeSubnets(kubernetes) || 2 ** bits >= nodes) return [];
    const message = `${formatCidr(range)} has room for only ${2 ** bits} nodes with a /${size} each, and the plan has ${nodes}`;
    return [[path, message, `Use a wider range or a longer ${field}. A running cluster can only have fewer nodes.`]];
  });
}

function serviceRanges(plan: Plan, { network, version }: KubernetesSpec): Finding[] {
  if (isK3s(plan.spec) || atLeast(version, 1, 35)) return [];
  return network.serviceCIDR.flatMap((range): Finding[] => {
    const widest = (range.family === 4 ? 32 : 128) - MOST_SERVICE_BITS;
    const message = `${formatCidr(range)} is more than kubeadm takes for services`;
    return range.prefix < widest
      ? [[["network", "serviceCIDR"], message, `Use a range of /${widest} or narrower.`]]
      : [];
  });
}

function kubeletLimits({ kubelet: { config, extraArgs } }: KubernetesSpec): Finding[] {
  const high = Number(extraArgs["image-gc-high-threshold"] ?? config.imageGCHighThresholdPercent ?? 85);
  const low = Number(extraArgs["image-gc-low-threshold"] ?? config.imageGCLowThresholdPercent ?? 80);
  if (!(low >= high)) return [];
  const field = `imageGC${"imageGCLowThresholdPercent" in config ? "Low" : "High"}ThresholdPercent`;
  const message = `the kubelet would collect images from ${high}% of the disk down to ${low}%, and does not start so`;
  return [[["kubelet", "config", field], message, "Set imageGCLowThresholdPercent below imageGCHighThresholdPercent."]];
}

function podsPerNode(kubernetes: KubernetesSpec): Finding[] {
  const { kubelet, network } = kubernetes;
  const given = kubelet.extraArgs["max-pods"] ?? kubelet.config.maxPods;
  const pods = Number(given) || DEFAULT_MAX_PODS;
  // The subnet's first and last addresses, and the node's own, are not for pods.
  const addresses = 2 ** (32 - network.nodeMaskSize) - 3;
  if (!takesNodeSubnets(kubernetes) || network.podCIDR.every(({ family }) => family === 6) || pods <= addresses)
    return [];
  const message = `a node may get ${pods} pods, and its /${network.nodeMaskSize} has addresses for ${addresses}`;
  const remedy = `Set kubelet.config.maxPods to ${addresses} or less, or for a new cluster use a shorter nodeMaskSize.`;
  const field = "max-pods" in kubelet.extraArgs ? ["extraArgs", "max-pods"] : ["config", "maxPods"];
  return [[given === undefined ? ["network", "nodeMaskSize"] : ["kubelet", ...field], message, remedy]];
}

/** Only a warning, as a release that is newer than kkctl may have the field. */
function unknownFields(program: string, table: Table, known: KnownFields, at: FieldPath, parent = ""): Finding[] {
  const names = Object.hasOwn(known, parent) ? known[parent] : undefined;
  if (!names) return [];
  return Object.entries(table).flatMap(([key, value]): Finding[] => {
    const field = parent ? `${parent}.${key}` : key;
    if (names.includes(key)) return isTable(value) ? unknownFields(program, value, known, [...at, key], field) : [];
    const guess = nearest(key, names);
    const remedy = guess ? `Did you mean "${guess}"?` : "Check it against the documentation of the plan's version.";
    return [[[...at, key], `"${field}" is not a field of ${program} that kkctl knows`, remedy]];
  });
}

/** kubeadm has no way to give etcd's pod another volume. */
function unseenByEtcd(plan: Plan, { etcd }: KubernetesSpec): Finding[] {
  if (isK3s(plan.spec) || etcdPlacement(plan) !== "stacked") return [];
  return flagPaths(etcd.extraArgs)
    .filter(({ path }) => !isWithin(path, etcd.dataDir) && !isWithin(path, `${PKI}/etcd`))
    .map(({ flag, path }) => [
      ["etcd", "extraArgs", flag],
      `etcd's pod cannot see ${path} on the node, and loses what it writes there`,
      `Use a path in ${etcd.dataDir} or ${PKI}/etcd, or run etcd with \`etcd.systemd: true\`.`,
    ]);
}
