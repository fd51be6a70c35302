import type { KubernetesNode } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { Node, NodeTaint } from "../../kubernetes/objects.ts";

/** Lists the labels and taints that came from the plan, so that only those are ever taken away. */
const OWNED = "kkctl.io/owned";
/** Marks a cordon as kkctl's own. An administrator's stays. */
export const DRAINED = "kkctl.io/drained";

export interface NodePatch {
  readonly body: object;
  /** Empty if only kkctl's own notes change. */
  readonly lines: readonly string[];
}

const identityOf = ({ key, effect }: NodeTaint): string => `${key}:${effect}`;
const describe = ({ key, value = "", effect }: NodeTaint): string => `taint ${key}=${value}:${effect}`;

export function nodePatch(wanted: KubernetesNode, { metadata, spec }: Node): NodePatch | undefined {
  const { labels = {}, annotations = {}, resourceVersion } = metadata;
  const owned = JSON.parse(annotations[OWNED] ?? "{}") as { labels?: string[]; taints?: string[] };
  const owning = { labels: Object.keys(wanted.labels).sort(), taints: wanted.taints.map(identityOf).sort() };

  const dropped = (owned.labels ?? []).filter((key) => key in labels && !(key in wanted.labels));
  const set = Object.entries(wanted.labels).filter(([key, value]) => labels[key] !== value);
  const present = spec.taints ?? [];
  const ours = new Set([...(owned.taints ?? []), ...owning.taints]);
  const planned = wanted.taints.map(({ key, value, effect }) => ({ key, value, effect }));
  const taints = [...present.filter((taint) => !ours.has(identityOf(taint))), ...planned];
  const [had, has] = [present.map(describe), taints.map(describe)];
  const needsSubnets = wanted.podSubnets.length > 0 && !spec.podCIDRs;
  const uncordon = DRAINED in annotations;

  const lines = [
    ...dropped.map((key) => `-label ${key}=${labels[key]}`),
    ...set.map(([key, value]) => `+label ${key}=${value}`),
    ...had.filter((taint) => !has.includes(taint)).map((taint) => `-${taint}`),
    ...has.filter((taint) => !had.includes(taint)).map((taint) => `+${taint}`),
    ...(needsSubnets ? [`+pod subnet ${wanted.podSubnets.join(",")}`] : []),
    ...(uncordon ? ["-cordon"] : []),
  ];
  if (lines.length === 0 && annotations[OWNED] === JSON.stringify(owning)) return undefined;
  const body = {
    metadata: {
      resourceVersion, // the list of taints is replaced whole, so it must not have moved meanwhile
      labels: Object.fromEntries([...dropped.map((key) => [key, null]), ...set]),
      annotations: { [OWNED]: JSON.stringify(owning), [DRAINED]: null },
    },
    spec: {
      taints,
      ...(needsSubnets ? { podCIDR: wanted.podSubnets[0], podCIDRs: wanted.podSubnets } : {}),
      ...(uncordon ? { unschedulable: null } : {}),
    },
  };
  return { body, lines };
}
