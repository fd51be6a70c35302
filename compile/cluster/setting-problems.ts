import { type FieldPath, nearest } from "../../plan/mistakes.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import type { KubernetesSpec } from "../../plan/schema/kubernetes.ts";
import { isTable, type Table } from "../../shared/containerd/tables.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type Cidr, formatCidr } from "../../shared/values/cidr.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import { problemsWithPools } from "../core/pools.ts";
import { type KnownFields, KUBE_PROXY_FIELDS, KUBELET_FIELDS } from "./known-fields.ts";
import { poolKubeletProblems } from "./pool-problems.ts";

/** Something wrong or doubtful in a setting, whose path is under `kubernetes`. */
export type SettingFinding = readonly [path: FieldPath, message: string, remedy: string];

const DEFAULT_MAX_PODS = 110;
/** kubeadm and the controller manager split a range into 2^16 subnets at most. */
const MOST_SUBNET_BITS = 16;

/**
 * Settings of the cluster that do not add up, and warnings of those that look wrong. They are not among the checks
 * that parse a plan, since a stored revision that fails one must still open.
 */
export function settingProblems(plan: Plan): Problem[] {
  return [...problemsWithPools(plan, ownSettingProblems), ...poolKubeletProblems(plan)];
}

function ownSettingProblems(plan: Plan): Problem[] {
  const { kubernetes } = plan.spec;
  if (!kubernetes) return [];
  const mistakes = [
    ...rangesWithTooManySubnets(kubernetes, 6),
    ...podSubnets(plan, kubernetes),
    ...kubeletLimits(kubernetes),
  ];
  const doubts = [
    ...unknownFields("the kubelet", kubernetes.kubelet.config, KUBELET_FIELDS, ["kubelet", "config"]),
    ...unknownFields("kube-proxy", kubernetes.kubeProxy.config, KUBE_PROXY_FIELDS, ["kubeProxy", "config"]),
    ...podsPerNode(plan, kubernetes),
  ];
  return [...settingFindings(plan, mistakes, doubts), ...distributionOf(plan).planProblems(plan)];
}

/** Findings as problems at their lines: mistakes as failures, and doubts as warnings. */
export function settingFindings(
  plan: Plan,
  mistakes: readonly SettingFinding[],
  doubts: readonly SettingFinding[],
): Problem[] {
  const at = ([path, message, remedy]: SettingFinding): Pick<Problem, "message" | "remedy" | "source"> => ({
    message,
    remedy,
    source: plan.locate("kubernetes", ...path),
  });
  return [
    ...mistakes.map((found) => problem({ code: "plan-invalid", ...at(found) })),
    ...doubts.map((found) => problem({ code: "setting-in-doubt", ...at(found), warning: true })),
  ];
}

/** Each pod range of a family that would split into more subnets than Kubernetes takes. */
export function rangesWithTooManySubnets(kubernetes: KubernetesSpec, family: 4 | 6): SettingFinding[] {
  return kubernetes.network.podCIDR.flatMap((range): SettingFinding[] => {
    const { field, size, bits } = splitOf(range, kubernetes);
    if (range.family !== family || bits <= MOST_SUBNET_BITS) return [];
    const message = `Kubernetes cannot split ${formatCidr(range)} into subnets as small as /${size}`;
    return [
      [
        ["network", "podCIDR"],
        message,
        `Use a range of /${size - MOST_SUBNET_BITS} or narrower, or a shorter ${field}.`,
      ],
    ];
  });
}

/** How a pod range is split into the nodes' subnets, whose prefix length is `size`. */
export function splitOf(
  range: Cidr,
  { network, controllerManager }: KubernetesSpec,
): { field: string; size: number; bits: number } {
  const field = range.family === 4 ? "nodeMaskSize" : "nodeMaskSizeV6";
  const flags = controllerManager.extraArgs;
  const size =
    Number(flags[`node-cidr-mask-size-ipv${range.family}`] ?? flags["node-cidr-mask-size"]) || network[field];
  return { field, size, bits: size - range.prefix };
}

function podSubnets(plan: Plan, kubernetes: KubernetesSpec): SettingFinding[] {
  const nodes = plan.spec.nodes.filter((node) => inCluster(plan, node)).length;
  const path = ["network", "podCIDR"];
  return kubernetes.network.podCIDR.flatMap((range): SettingFinding[] => {
    const { field, size, bits } = splitOf(range, kubernetes);
    if (!plan.network.takesNodeSubnets(kubernetes) || 2 ** bits >= nodes) return [];
    const message = `${formatCidr(range)} has room for only ${2 ** bits} nodes with a /${size} each, and the plan has ${nodes}`;
    return [[path, message, `Use a wider range or a longer ${field}. A running cluster can only have fewer nodes.`]];
  });
}

function kubeletLimits({ kubelet: { config, extraArgs } }: KubernetesSpec): SettingFinding[] {
  const high = Number(extraArgs["image-gc-high-threshold"] ?? config.imageGCHighThresholdPercent ?? 85);
  const low = Number(extraArgs["image-gc-low-threshold"] ?? config.imageGCLowThresholdPercent ?? 80);
  if (!(low >= high)) return [];
  const field = `imageGC${"imageGCLowThresholdPercent" in config ? "Low" : "High"}ThresholdPercent`;
  const message = `the kubelet would collect images from ${high}% of the disk down to ${low}%, and does not start so`;
  return [[["kubelet", "config", field], message, "Set imageGCLowThresholdPercent below imageGCHighThresholdPercent."]];
}

function podsPerNode(plan: Plan, kubernetes: KubernetesSpec): SettingFinding[] {
  const { kubelet, network } = kubernetes;
  const given = kubelet.extraArgs["max-pods"] ?? kubelet.config.maxPods;
  const pods = Number(given) || DEFAULT_MAX_PODS;
  // The subnet's first and last addresses, and the node's own, are not for pods.
  const addresses = 2 ** (32 - network.nodeMaskSize) - 3;
  if (
    !plan.network.takesNodeSubnets(kubernetes) ||
    network.podCIDR.every(({ family }) => family === 6) ||
    pods <= addresses
  )
    return [];
  const message = `a node may get ${pods} pods, and its /${network.nodeMaskSize} has addresses for ${addresses}`;
  const remedy = `Set kubelet.config.maxPods to ${addresses} or less, or for a new cluster use a shorter nodeMaskSize.`;
  const field = "max-pods" in kubelet.extraArgs ? ["extraArgs", "max-pods"] : ["config", "maxPods"];
  return [[given === undefined ? ["network", "nodeMaskSize"] : ["kubelet", ...field], message, remedy]];
}

/** Finds fields that kkctl does not know. They are only doubts, as a release that is newer than kkctl may have them. */
function unknownFields(
  program: string,
  table: Table,
  known: KnownFields,
  at: FieldPath,
  parent = "",
): SettingFinding[] {
  const names = Object.hasOwn(known, parent) ? known[parent] : undefined;
  if (!names) return [];
  return Object.entries(table).flatMap(([key, value]): SettingFinding[] => {
    const field = parent ? `${parent}.${key}` : key;
    if (names.includes(key)) return isTable(value) ? unknownFields(program, value, known, [...at, key], field) : [];
    const guess = nearest(key, names);
    const remedy = guess ? `Did you mean "${guess}"?` : "Check it against the documentation of the plan's version.";
    return [[[...at, key], `"${field}" is not a field of ${program} that kkctl knows`, remedy]];
  });
}
