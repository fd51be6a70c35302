import type { NodeReady } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { isReady, NODES, type Node, readyCondition } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { Action, ReadContext } from "../resource.ts";

export const nodeReady: Action<NodeReady> = {
  readOnly: true,
  guard: async () => ({ summary: "wait for the node to be Ready" }),
  run: (spec, context) => {
    const remedy = "See `journalctl -u kubelet` on the node.";
    const wait = { ...context, what: "the node to be Ready", remedy, seconds: spec.timeoutSeconds };
    return waitUntil(wait, () => whyNotReady(spec, context));
  },
};

export async function whyNotReady(
  { kubeconfig, node: name, registeredOnly, version }: Omit<NodeReady, "$typeName" | "timeoutSeconds">,
  context: ReadContext,
): Promise<string | undefined> {
  const node = await (await KubeApi.open(context, kubeconfig)).get<Node>(`${NODES}/${name}`);
  if (!node) return "the kubelet has not registered it";
  const reported = node.status.nodeInfo?.kubeletVersion;
  if (version && reported !== version) return `the kubelet reports ${reported}, not ${version}`;
  return registeredOnly || isReady(node) ? undefined : (readyCondition(node)?.message ?? "it has no status yet");
}
