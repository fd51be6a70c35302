import { messageOf, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { K3S_NODE_KUBECONFIG } from "../../shared/k3s.ts";
import { ADOPTED_MARKER, KUBELET_KUBECONFIG } from "../../shared/kubeadm.ts";
import type { Host } from "../host/host.ts";
import { KubeApi } from "./api.ts";
import { isReady, NODES, type Node, readyCondition } from "./objects.ts";

const TIMEOUT_MS = 8000;

/** What is wrong with the node's part in its plan's cluster. Someone else's cluster is not the plan's concern. */
export async function nodeHealth(facts: Facts, host: Host): Promise<Problem[]> {
  const { kubernetes, membership } = facts;
  if (!kubernetes || !membership) return [];
  const isOurs = kubernetes.managed || (kubernetes.joined && (await host.stat(ADOPTED_MARKER)) !== undefined);
  const kubeconfig = kubernetes.k3s ? K3S_NODE_KUBECONFIG : KUBELET_KUBECONFIG;
  const problems = isOurs ? await readiness(membership.node, kubeconfig, host) : [];
  const failure = (isOurs || kubernetes.etcdMember) && kubernetes.etcd?.failure;
  if (!failure) return problems;
  const message = `the node's member of etcd cannot serve: ${failure}`;
  const remedy = "See its log on the node, and check that port 2380 is open between the members.";
  return [problem({ code: "cluster-not-ready", message, remedy }), ...problems];
}

/** Asked with the kubelet's own credentials. */
async function readiness(name: string, kubeconfig: string, host: Host): Promise<Problem[]> {
  const ask = async (): Promise<string | undefined> => {
    const api = await KubeApi.open({ host, signal: AbortSignal.timeout(TIMEOUT_MS) }, kubeconfig);
    const node = await api.get<Node>(`${NODES}/${name}`);
    return isReady(node)
      ? undefined
      : `the node is not Ready: ${readyCondition(node)?.message ?? "it is not registered"}`;
  };
  const message = await ask().catch((caught: unknown) => `the node cannot reach the API server: ${messageOf(caught)}`);
  const remedy = "See the kubelet's log on the node, and `kubectl describe node`.";
  return message === undefined ? [] : [problem({ code: "cluster-not-ready", message, remedy })];
}
