import { KkError } from "../../../shared/errors.ts";
import type { ForgetNode } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { isReady, NODES, type Node } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import { listMembers, type Member, memberFor, removeMember } from "../etcd/members.ts";
import type { Action, ReadContext } from "../resource.ts";

export const forgetNode: Action<ForgetNode> = {
  async guard(spec, context) {
    const { node, member } = await records(spec, context);
    refuseLiveNamesake(spec, node);
    if (!node && !member) return undefined;
    return { summary: `take ${spec.node} out of the cluster${member ? " and of etcd" : ""}` };
  },

  async run(spec, context) {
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

export function refuseLiveNamesake(
  spec: Pick<ForgetNode, "node" | "address" | "replaced">,
  node: Node | undefined,
): void {
  const moved = spec.replaced && !node?.status.addresses?.some(({ address }) => address === spec.address);
  if (moved && isReady(node)) {
    throw new KkError({
      code: "change-refused",
      message: `the node ${spec.node} is Ready on another host than ${spec.address}`,
      remedy: "Check the address. To replace a live host, remove the node with --remove-node and add it again.",
    });
  }
}
