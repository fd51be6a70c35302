import type { Drain } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KubeApi, reasonOf } from "../../kubernetes/api.ts";
import { isReady, NODES, type Node, type Pod } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { Action } from "../resource.ts";
import { DRAINED } from "./node-patch.ts";

export const drain: Action<Drain> = {
  guard: async ({ nodes }) => ({ summary: `drain ${nodes.join(", ")}` }),

  async run({ kubeconfig, nodes, timeoutSeconds: seconds }, context) {
    const api = await KubeApi.open(context, kubeconfig);
    const remedy = "Let those pods move, by mending them or their disruption budget, then apply again.";
    await waitUntil({ ...context, what: `${nodes.join(", ")} to drain`, remedy, seconds }, async () => {
      // All are cordoned first, so that no pod moves to a node that is next.
      const found = await Promise.all(nodes.map((name) => cordon(api, name)));
      const obstacles: string[] = [];
      for (const node of found) if (node) obstacles.push(...(await evictPods(api, node)));
      return obstacles.length > 0 ? obstacles.slice(0, 5).join("; ") : undefined;
    });
  },
};

async function cordon(api: KubeApi, name: string): Promise<Node | undefined> {
  const node = await api.get<Node>(`${NODES}/${name}`);
  if (node && !node.spec.unschedulable) {
    await api.patch(`${NODES}/${name}`, {
      metadata: { annotations: { [DRAINED]: "true" } },
      spec: { unschedulable: true },
    });
  }
  return node;
}

/** Gives what keeps each pod that is still there. */
async function evictPods(api: KubeApi, node: Node): Promise<string[]> {
  const pods = await api.list<Pod>("/api/v1/pods", { fieldSelector: `spec.nodeName=${node.metadata.name}` });
  const obstacles: string[] = [];
  for (const { metadata } of pods.filter(willBeReplaced)) {
    const { name, namespace } = metadata;
    const response = await api.send({
      method: "POST",
      path: `/api/v1/namespaces/${namespace}/pods/${name}/eviction`,
      body: { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace } },
    });
    if (response.status >= 300 && response.status !== 404)
      obstacles.push(`${namespace}/${name}: ${reasonOf(response)}`);
    // A kubelet that is down never confirms that a pod has stopped.
    else if (isReady(node)) obstacles.push(`${namespace}/${name} is stopping`);
  }
  return obstacles;
}

/** A pod with no controller would be lost for good, so it stays, as do static pods and those of DaemonSets. */
function willBeReplaced({ metadata, status }: Pod): boolean {
  const owner = metadata.ownerReferences?.find(({ controller }) => controller);
  const finished = ["Succeeded", "Failed"].includes(status?.phase ?? "");
  return owner !== undefined && !["DaemonSet", "Node"].includes(owner.kind) && !finished;
}
