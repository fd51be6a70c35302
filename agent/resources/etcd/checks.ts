import type { QuorumCheck, ServerReady } from "../../../shared/gen/kkctl/v1/etcd_pb.ts";
import type { EtcdAccess } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { ReadContext } from "../../host/host.ts";
import { listMembers, unhealthyAmong, type Voters, whyUnhealthy } from "../../system/etcd.ts";
import { KubeApi, reasonOf } from "../../system/kubernetes/api.ts";
import { waitUntil } from "../../system/wait.ts";
import { k3sVoters } from "../k3s/node.ts";
import { type Action, required } from "../resource.ts";

/**
 * The check that etcd can spare this member for a restart. A member that is down already passes, as a restart may mend
 * it.
 */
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

/** Asks etcd for its voters. It gives undefined if this node's own member is down. */
async function etcdVoters(own: EtcdAccess, context: ReadContext): Promise<Voters | undefined> {
  if (await whyUnhealthy(own, context).catch(() => "down")) return undefined;
  const voters = (await listMembers(own, context)).filter(({ isLearner }) => !isLearner);
  return { count: voters.length, down: await unhealthyAmong(own, voters, context) };
}

/** The check that waits for an API server or an etcd member to be healthy. */
export const serverReady: Action<ServerReady> = {
  readOnly: true,
  guard: async ({ access }) => ({ summary: `wait for ${access.case === "etcd" ? "etcd" : "the API server"}` }),

  run({ access, kubeconfig }, context) {
    const remedy = "See its log: in /var/log/pods, or `journalctl -u kkctl-etcd`.";
    return waitUntil({ ...context, what: "the server to be healthy", remedy, seconds: 300 }, async () => {
      if (access.case !== "api") return access.value ? whyUnhealthy(access.value, context) : "no server was named";
      const server = `https://${formatHostPort({ host: access.value.address, port: access.value.port })}`;
      const response = await (await KubeApi.open(context, kubeconfig || ADMIN_KUBECONFIG, server)).send({
        method: "GET",
        path: "/readyz",
      });
      return response.status === 200 ? undefined : reasonOf(response);
    });
  },
};
