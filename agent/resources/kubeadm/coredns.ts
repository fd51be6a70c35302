import type { KubeApi } from "../../kubernetes/api.ts";
import { isReady, type Metadata, NODES, type Node, SYSTEM } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { ActContext } from "../resource.ts";

export const COREFILE_MAP = `${SYSTEM}/configmaps/coredns`;
const DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";

interface Deployment {
  readonly metadata: Metadata;
  readonly status: {
    observedGeneration?: number;
    updatedReplicas?: number;
    unavailableReplicas?: number;
    replicas?: number;
  };
}

export async function currentCorefile(api: KubeApi): Promise<string> {
  return (await api.get<{ data?: { Corefile?: string } }>(COREFILE_MAP))?.data?.Corefile ?? "";
}

/** New pods prove a Corefile, where a reload would keep the old one and say nothing. Empty leaves the present one. */
export async function restartCoreDns(api: KubeApi, corefile: string): Promise<void> {
  if (corefile !== "") await api.patch(COREFILE_MAP, { data: { Corefile: corefile } });
  const annotations = { "kkctl.io/restarted": new Date().toISOString() };
  await api.patch(DEPLOYMENT, { spec: { template: { metadata: { annotations } } } });
}

export async function waitForCoreDns(api: KubeApi, context: ActContext): Promise<void> {
  // With no pod network yet, it cannot run anywhere.
  if (!(await api.list<Node>(NODES)).some(isReady)) return;
  const remedy = "See `kubectl -n kube-system logs -l k8s-app=kube-dns`, and mend kubernetes.dns.";
  await waitUntil({ ...context, what: "CoreDNS to restart", remedy, seconds: 180 }, async () => {
    const { metadata, status } = (await api.get<Deployment>(DEPLOYMENT)) ?? {};
    const current = status?.observedGeneration === metadata?.generation && status?.updatedReplicas === status?.replicas;
    return current && !status?.unavailableReplicas ? undefined : "its new pods are not Ready";
  });
}
