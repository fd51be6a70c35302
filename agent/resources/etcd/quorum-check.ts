import type { QuorumCheck } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import type { EtcdAccess } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { K3S_ADMIN_KUBECONFIG } from "../../../shared/k3s.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import { etcdServers, unreadyAmong } from "../k3s/servers.ts";
import { required } from "../required.ts";
import type { Action, ReadContext } from "../resource.ts";
import { listMembers, unhealthyAmong, whyUnhealthy } from "./members.ts";

interface Voters {
  readonly count: number;
  readonly down: readonly string[];
}

/** A member that is down already costs nothing by a restart, which may be what mends it. */
export const quorumCheck: Action<QuorumCheck> = {
  readOnly: true,
  guard: async () => ({ summary: "check that etcd can spare this member" }),

  run({ member, timeoutSeconds: seconds }, context) {
    const remedy = "Mend those first. If this plan does so, apply it to them alone with --limit.";
    return waitUntil({ ...context, what: "etcd's other members", remedy, seconds }, async () => {
      const voters = await (member.case === "etcd"
        ? etcdVoters(member.value, context)
        : k3sVoters(required(member.value, "a member"), context));
      // One or two members never keep a quorum through a restart, however well they are.
      if (!voters || voters.down.length === 0) return undefined;
      const { count, down } = voters;
      return count - 1 - down.length > count / 2
        ? undefined
        : `a restart would leave no quorum without ${down.join(", ")}`;
    });
  },
};

/** Undefined if this node's own member is down. */
async function etcdVoters(own: EtcdAccess, context: ReadContext): Promise<Voters | undefined> {
  if (await whyUnhealthy(own, context).catch(() => "down")) return undefined;
  const voters = (await listMembers(own, context)).filter(({ isLearner }) => !isLearner);
  return { count: voters.length, down: await unhealthyAmong(own, voters, context) };
}

async function k3sVoters(own: string, context: ReadContext): Promise<Voters | undefined> {
  const servers = await KubeApi.open(context, K3S_ADMIN_KUBECONFIG)
    .then(etcdServers)
    .catch(() => []);
  const down = unreadyAmong(servers);
  return servers.length === 0 || down.includes(own) ? undefined : { count: servers.length, down };
}
