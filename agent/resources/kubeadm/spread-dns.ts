import { messageOf } from "../../../shared/errors.ts";
import type { SpreadDns } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { isReady, NODES, type Node, type NodeTaint, type Pod, SYSTEM } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import { unlessApiIsDown } from "../kubernetes/api-guard.ts";
import type { ActContext, Action } from "../resource.ts";

const MOST_MOVES = 3;

/** The fields that decide where a pod of CoreDNS can run. */
type DnsPod = Pod & {
  readonly spec: {
    nodeSelector?: Record<string, string>;
    tolerations?: (Partial<NodeTaint> & { operator?: string })[];
  };
};

/**
 * The action that keeps cluster DNS from depending on one node. kubeadm starts both pods while the cluster has no other
 * node, and the scheduler never moves a pod.
 */
export const spreadDns: Action<SpreadDns> = {
  interruptible: true,
  guard: (_, context) =>
    unlessApiIsDown("where CoreDNS runs", context, async () => {
      const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
      return (await nextToMove(api)) && { summary: "move a pod of CoreDNS to another node" };
    }),

  run: async (_, context) => moveDnsApart(await KubeApi.open(context, ADMIN_KUBECONFIG), context),
};

/** Replaces pods of CoreDNS until two nodes have one. Failing is only a warning, as DNS goes on answering. */
export async function moveDnsApart(api: KubeApi, context: ActContext): Promise<void> {
  const remedy = "See `kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide`, and delete one of them.";
  try {
    for (let moves = 0; ; moves++) {
      const pod = await nextToMove(api);
      if (!pod) return;
      if (moves === MOST_MOVES) throw new Error(`the scheduler keeps choosing ${pod.spec.nodeName}`);
      const { length } = await dnsPods(api);
      await api.delete(`${SYSTEM}/pods/${pod.metadata.name}`);
      await waitUntil({ ...context, what: "the new pod", remedy, seconds: 120 }, async () =>
        (await dnsPods(api)).filter(isReady).length >= length ? undefined : "it is not Ready",
      );
    }
  } catch (caught) {
    context.signal.throwIfAborted();
    context.warn({ code: "safety-lost", message: `CoreDNS may run on one node only: ${messageOf(caught)}`, remedy });
  }
}

/** Picks a pod to replace, if all are on one node, another would go on answering, and another node could take it. */
export function podToMove(pods: readonly DnsPod[], nodes: readonly Node[]): DnsPod | undefined {
  const pod = pods.find((one) => !isReady(one)) ?? pods[0];
  if (!pod || !pods.some((other) => other !== pod && isReady(other))) return undefined;
  const { nodeName } = pod.spec;
  if (pods.some(({ spec }) => spec.nodeName !== nodeName)) return undefined;
  return nodes.some((node) => node.metadata.name !== nodeName && canRun(pod, node)) ? pod : undefined;
}

async function nextToMove(api: KubeApi): Promise<DnsPod | undefined> {
  return podToMove(await dnsPods(api), await api.list<Node>(NODES));
}

async function dnsPods(api: KubeApi): Promise<DnsPod[]> {
  const pods = await api.list<DnsPod>(`${SYSTEM}/pods`, { labelSelector: "k8s-app=kube-dns" });
  return pods.filter(({ metadata }) => !metadata.deletionTimestamp);
}

function canRun({ spec: { nodeSelector = {}, tolerations = [] } }: DnsPod, node: Node): boolean {
  // The controller takes this taint off a moment after a node becomes Ready.
  const isHarmless = ({ key, effect }: NodeTaint): boolean =>
    effect === "PreferNoSchedule" || key === "node.kubernetes.io/not-ready";
  const isTolerated = (taint: NodeTaint): boolean =>
    tolerations.some(
      ({ key = taint.key, effect = taint.effect, operator, value }) =>
        key === taint.key && effect === taint.effect && (operator === "Exists" || value === taint.value),
    );
  return (
    isReady(node) &&
    !node.spec.unschedulable &&
    Object.entries(nodeSelector).every(([name, value]) => node.metadata.labels?.[name] === value) &&
    (node.spec.taints ?? []).every((taint) => isHarmless(taint) || isTolerated(taint))
  );
}
