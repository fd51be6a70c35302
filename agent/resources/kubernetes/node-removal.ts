import type { Drain, ForgetNode } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { ReadContext } from "../../host/host.ts";
import { listMembers, type Member, memberFor, removeMember } from "../../system/etcd.ts";
import { KubeApi, reasonOf } from "../../system/kubernetes/api.ts";
import { isReady, NODES, type Node, type Pod } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import type { ActContext, Action } from "../resource.ts";
import { DRAINED } from "./node-settings.ts";

/** The action that cordons nodes and evicts their pods. */
export const drain: Action<Drain> = {
  guard: async ({ nodes }) => ({ summary: `drain ${nodes.join(", ")}` }),

  async run({ kubeconfig, nodes, timeoutSeconds: seconds }, context) {
    const api = await KubeApi.open(context, kubeconfig);
    const remedy = "Let those pods move, by mending them or their disruption budget, then apply again.";
    await waitUntil({ ...context, what: `${nodes.join(", ")} to drain`, remedy, seconds }, async () => {
      // All nodes are cordoned first, so that no pod moves to a node that is next.
      const found = await Promise.all(nodes.map((name) => cordon(api, name)));
      const reasons: string[] = [];
      for (const node of found) if (node) reasons.push(...(await evictPods(api, node)));
      return reasons.length > 0 ? reasons.slice(0, 5).join("; ") : undefined;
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
  const reasons: string[] = [];
  for (const { metadata } of pods.filter(willBeReplaced)) {
    const { name, namespace } = metadata;
    const response = await api.send({
      method: "POST",
      path: `/api/v1/namespaces/${namespace}/pods/${name}/eviction`,
      body: { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace } },
    });
    if (response.status >= 300 && response.status !== 404) reasons.push(`${namespace}/${name}: ${reasonOf(response)}`);
    // A kubelet that is down never confirms that a pod has stopped.
    else if (isReady(node)) reasons.push(`${namespace}/${name} is stopping`);
  }
  return reasons;
}

/** A pod with no controller would be lost for good, so it stays, as do static pods and those of DaemonSets. */
function willBeReplaced({ metadata, status }: Pod): boolean {
  const owner = metadata.ownerReferences?.find(({ controller }) => controller);
  const finished = ["Succeeded", "Failed"].includes(status?.phase ?? "");
  return owner !== undefined && !["DaemonSet", "Node"].includes(owner.kind) && !finished;
}

/** The action that takes a node out of a kubeadm cluster and its etcd. It runs on a control plane that stays. */
export const forgetNode: Action<ForgetNode> = {
  async guard(spec, context) {
    const { node, member } = await records(spec, context);
    if (!node && !member) return undefined;
    return { summary: `take ${spec.node} out of the cluster${member ? " and of etcd" : ""}` };
  },

  async run(spec, context) {
    await awaitReplacedNodeDown(spec, spec.kubeconfig, context);
    const { member } = await records(spec, context);
    if (spec.etcd && member) await removeMember(spec.etcd, member, context);
    // etcd may be electing a leader.
    const wait = { ...context, what: "the node's record to go", remedy: "Apply again.", seconds: 60 };
    await waitUntil(wait, async () => {
      await (await KubeApi.open(context, spec.kubeconfig)).delete(`${NODES}/${spec.node}`);
      return undefined;
    });
  },
};

async function records(spec: ForgetNode, context: ReadContext): Promise<{ node?: Node; member?: Member }> {
  const node = await (await KubeApi.open(context, spec.kubeconfig)).get<Node>(`${NODES}/${spec.node}`);
  const member = spec.etcd && memberFor(await listMembers(spec.etcd, context), spec.node, spec.address);
  return { node, member };
}

/**
 * Waits for a replaced node to be down. Kubernetes takes most of a minute to notice, so one that stays Ready is alive.
 */
export async function awaitReplacedNodeDown(
  spec: Pick<ForgetNode, "node" | "address" | "replaced">,
  kubeconfig: string,
  context: ActContext,
): Promise<void> {
  if (!spec.replaced) return;
  const remedy = "Check the address. To replace a live host, remove the node with --remove-node and add it again.";
  await waitUntil({ ...context, what: `the earlier ${spec.node} to be down`, remedy, seconds: 120 }, async () => {
    const node = await (await KubeApi.open(context, kubeconfig)).get<Node>(`${NODES}/${spec.node}`);
    const isHere = node?.status.addresses?.some(({ address }) => address === spec.address);
    return isReady(node) && !isHere ? `it is Ready on another host than ${spec.address}` : undefined;
  });
}
