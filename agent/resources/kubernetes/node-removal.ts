import type { ForgetNode } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { ReadContext } from "../../host/host.ts";
import { listMembers, type Member, memberFor, removeMember } from "../../system/etcd.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { isReady, NODES, type Node } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import type { ActContext, Action } from "../resource.ts";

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
