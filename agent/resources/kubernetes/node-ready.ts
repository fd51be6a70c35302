import { KkError } from "../../../shared/errors.ts";
import type { NodeReady } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { isReady, NODES, type Node, readyCondition } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import { kubeletLastWords } from "../kubelet/journal.ts";
import type { Action, ReadContext } from "../resource.ts";
import { unitStatus } from "../service/systemd.ts";

export const nodeReady: Action<NodeReady> = {
  readOnly: true,
  guard: async () => ({ summary: "wait for the node to be Ready" }),
  run: (spec, context) => {
    const [unit, began] = [spec.unit || KUBELET_UNIT, Date.now()];
    const remedy = `See \`journalctl -u ${unit}\` on the node.`;
    const wait = { ...context, what: "the node to be Ready", remedy, seconds: spec.timeoutSeconds };
    return waitUntil(wait, () => whyNotReady(spec, context)).catch(async (caught: unknown) => {
      if (!(caught instanceof KkError)) throw caught;
      const message = [caught.message, ...(await kubeletLastWords(context, began, unit))].join("\n");
      throw new KkError({ code: "cluster-not-ready", message, remedy });
    });
  },
};

async function whyNotReady(spec: NodeReady, context: ReadContext): Promise<string | undefined> {
  const node = await (await KubeApi.open(context, spec.kubeconfig)).get<Node>(`${NODES}/${spec.node}`);
  if (!node) return "the kubelet has not registered it";
  const reported = node.status.nodeInfo?.kubeletVersion;
  if (spec.version && reported !== spec.version) return `the kubelet reports ${reported}, not ${spec.version}`;
  const { message = "it has no status yet", lastHeartbeatTime = "" } = readyCondition(node) ?? {};
  if (!spec.registeredOnly && !isReady(node)) return message;
  if (spec.unit === "") return undefined;
  // A node stays Ready for most of a minute after its kubelet has gone. Heartbeats are in whole seconds.
  const { up, activeSinceMs } = await unitStatus(spec.unit, context);
  if (!up) return `${spec.unit} is not running`;
  const started = Date.now() - (Number(process.hrtime.bigint() / 1_000_000n) - activeSinceMs);
  return Date.parse(lastHeartbeatTime) + 1000 > started ? undefined : "the kubelet has not reported since it started";
}
