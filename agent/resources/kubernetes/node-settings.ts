import type { KubernetesNode, NodeSettings } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { NODES, type Node, type NodeTaint } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import type { Action } from "../resource.ts";
import { unlessApiIsDown } from "./api-guard.ts";
import { RUN_CORDON } from "./drain.ts";

/** The annotation that lists the labels and taints from the plan, so that only those are ever taken away. */
const OWNED = "kkctl.io/owned";

/** The action that gives nodes their labels, taints and pod subnets, and lifts a run's cordon. */
export const nodeSettings: Action<NodeSettings> = {
  guard: (spec, context) =>
    unlessApiIsDown("the nodes' labels and taints", context, async () => {
      const due = await outstanding(spec, await KubeApi.open(context, spec.kubeconfig));
      if (due.length === 0) return undefined;
      const diff = due.flatMap(({ name, lines }) => lines.map((line) => `${line} on ${name}\n`)).join("");
      return { summary: `set the labels and taints of ${due.map(({ name }) => name).join(", ")}`, diff };
    }),

  async run(spec, context) {
    const remedy = "See `journalctl -u kubelet` on that node.";
    // Controllers change a new node's taints too, so a patch may have to be made again.
    await waitUntil({ ...context, what: "the nodes to take their settings", remedy, seconds: 120 }, async () => {
      const api = await KubeApi.open(context, spec.kubeconfig);
      const due = await outstanding(spec, api);
      for (const { name, body } of due) if (body) await api.patch(`${NODES}/${name}`, body);
      const absent = due.filter(({ body }) => !body).map(({ name }) => name);
      return absent.length > 0 ? `${absent.join(", ")} has not registered` : undefined;
    });
  },
};

async function outstanding(
  { nodes }: NodeSettings,
  api: KubeApi,
): Promise<{ name: string; lines: readonly string[]; body?: object }[]> {
  const registered = new Map((await api.list<Node>(NODES)).map((node) => [node.metadata.name, node]));
  return nodes.flatMap((wanted: KubernetesNode) => {
    const node = registered.get(wanted.name);
    const patch = node ? nodePatch(wanted, node) : { lines: [] };
    return patch ? [{ name: wanted.name, ...patch }] : [];
  });
}

/** A merge patch for a node, with its diff. */
export interface NodePatch {
  readonly body: object;
  /** The lines of the diff, of which there are none if only kkctl's own annotations change. */
  readonly lines: readonly string[];
}

const identityOf = ({ key, effect }: NodeTaint): string => `${key}:${effect}`;
const describe = ({ key, value = "", effect }: NodeTaint): string => `taint ${key}=${value}:${effect}`;

/** Makes the patch that gives a node its planned settings, or gives undefined if it has them. */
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
  const uncordon = RUN_CORDON in annotations;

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
      annotations: { [OWNED]: JSON.stringify(owning), [RUN_CORDON]: null },
    },
    spec: {
      taints,
      ...(needsSubnets ? { podCIDR: wanted.podSubnets[0], podCIDRs: wanted.podSubnets } : {}),
      ...(uncordon ? { unschedulable: null } : {}),
    },
  };
  return { body, lines };
}
