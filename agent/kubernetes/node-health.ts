import { messageOf, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { KUBELET_KUBECONFIG } from "../../shared/kubeadm.ts";
import type { Host } from "../host/host.ts";
import { KubeApi } from "./api.ts";
import { isReady, NODES, type Node, readyCondition } from "./objects.ts";

const TIMEOUT_MS = 8000;

/** Whether Kubernetes has this node as Ready, asked with the kubelet's own credentials. */
export async function nodeHealth({ kubernetes, membership }: Facts, host: Host): Promise<Problem[]> {
  if (!kubernetes?.managed || !membership || !(await host.stat(KUBELET_KUBECONFIG))) return [];
  const ask = async (): Promise<string | undefined> => {
    const api = await KubeApi.open({ host, signal: AbortSignal.timeout(TIMEOUT_MS) }, KUBELET_KUBECONFIG);
    const node = await api.get<Node>(`${NODES}/${membership.node}`);
    return isReady(node)
      ? undefined
      : `the node is not Ready: ${readyCondition(node)?.message ?? "it is not registered"}`;
  };
  const message = await ask().catch((caught: unknown) => `the node cannot reach the API server: ${messageOf(caught)}`);
  const remedy = "See the kubelet's log on the node, and `kubectl describe node`.";
  return message === undefined ? [] : [problem({ code: "cluster-not-ready", message, remedy })];
}
