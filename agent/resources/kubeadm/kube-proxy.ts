import { setTimeout as sleep } from "node:timers/promises";
import type { RestartKubeProxy } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { isReady, NODES, type Node, type Pod, SYSTEM } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { ActContext, Action } from "../resource.ts";

// kube-proxy has no readiness probe, so it counts as Ready for the moment before it exits on a bad setting.
const SETTLE_MS = 3000;

export const restartKubeProxy: Action<RestartKubeProxy> = {
  guard: async () => ({ summary: "restart the node's kube-proxy" }),
  async run({ node }, context) {
    const remedy = "See the API server's log in /var/log/pods.";
    await waitUntil({ ...context, what: "this node's API server", remedy, seconds: 120 }, async () => {
      const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
      await deletePods(
        api,
        (await kubeProxies(api)).filter(({ spec }) => spec.nodeName === node),
      );
      return undefined;
    });
  },
};

/** One first, then a tenth at a time. A DaemonSet's own rollout would stall for good on a node that is down. */
export async function restartKubeProxies(api: KubeApi, context: ActContext): Promise<void> {
  const heard = (node: Node): boolean => node.status.conditions?.every(({ status }) => status !== "Unknown") ?? false;
  const live = new Set((await api.list<Node>(NODES)).filter(heard).map(({ metadata }) => metadata.name));
  const pods = (await kubeProxies(api)).filter(({ spec }) => live.has(spec.nodeName ?? ""));
  const remedy = "See `kubectl -n kube-system logs -l k8s-app=kube-proxy`, and mend kubernetes.kubeProxy.";
  const wait = { ...context, what: "kube-proxy to restart", remedy, seconds: 120 };
  for (let done = 0; done < pods.length; ) {
    const batch = pods.slice(done, done === 0 ? 1 : done + Math.max(2, Math.ceil(pods.length / 10)));
    await deletePods(api, batch);
    await waitUntil(wait, () => whyNotReplaced(api, batch));
    if (done === 0) {
      await sleep(SETTLE_MS, undefined, { signal: context.signal });
      await waitUntil(wait, () => whyNotReplaced(api, batch));
    }
    done += batch.length;
  }
}

function kubeProxies(api: KubeApi): Promise<Pod[]> {
  return api.list<Pod>(`${SYSTEM}/pods`, { labelSelector: "k8s-app=kube-proxy" });
}

async function deletePods(api: KubeApi, pods: readonly Pod[]): Promise<void> {
  for (const { metadata } of pods) await api.delete(`${SYSTEM}/pods/${metadata.name}`);
}

async function whyNotReplaced(api: KubeApi, old: readonly Pod[]): Promise<string | undefined> {
  const now = await kubeProxies(api);
  const steady = (pod: Pod): boolean => isReady(pod) && pod.status?.containerStatuses?.[0]?.restartCount === 0;
  const waiting = old.filter(
    ({ spec, metadata }) =>
      !now.some((pod) => pod.spec.nodeName === spec.nodeName && pod.metadata.uid !== metadata.uid && steady(pod)),
  );
  return waiting.length > 0 ? `it is not running on ${waiting.map(({ spec }) => spec.nodeName).join(", ")}` : undefined;
}
