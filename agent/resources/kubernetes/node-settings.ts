import type { KubernetesNode, NodeSettings } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { NODES, type Node } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { Action } from "../resource.ts";
import { unlessApiIsDown } from "./api-guard.ts";
import { nodePatch } from "./node-patch.ts";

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
