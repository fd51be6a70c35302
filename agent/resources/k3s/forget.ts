import { KkError } from "../../../shared/errors.ts";
import type { K3sForget, K3sRetire } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import { K3S_ADMIN_KUBECONFIG, K3S_SERVER_UNIT } from "../../../shared/k3s.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { NODES, type Node, SYSTEM } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import { outlastNamesake } from "../kubernetes/forget-node.ts";
import type { Action } from "../resource.ts";
import { etcdServers, unreadyAmong } from "./servers.ts";

/** Under /run, so that a server whose removal was called off is as before once it has booted. */
export const RETIRED = `/run/systemd/system/${K3S_SERVER_UNIT}.d/kkctl-retired.conf`;

export const k3sRetire: Action<K3sRetire> = {
  guard: async () => ({ summary: "keep k3s from starting again once it has left etcd" }),

  async run(_, { host, signal }) {
    await host.write(RETIRED, "[Service]\nRestart=no\n");
    await host.run(["systemctl", "daemon-reload"], { signal });
  },
};

export const k3sForget: Action<K3sForget> = {
  async guard(spec, context) {
    const api = await KubeApi.open(context, K3S_ADMIN_KUBECONFIG);
    const node = await api.get<Node>(`${NODES}/${spec.node}`);
    if (node) refuseLossOfQuorum(spec.node, await etcdServers(api));
    const isKnown = node ?? (await api.get(passwordOf(spec.node)));
    return isKnown ? { summary: `take ${spec.node} out of the cluster` } : undefined;
  },

  async run(spec, context) {
    const { node } = spec;
    await outlastNamesake(spec, K3S_ADMIN_KUBECONFIG, context);
    const remedy = "See `journalctl -u k3s` on the servers.";
    // A finalizer holds a server's record until its etcd member is gone.
    await waitUntil({ ...context, what: `k3s to drop ${node}`, remedy, seconds: 120 }, async () => {
      const api = await KubeApi.open(context, K3S_ADMIN_KUBECONFIG);
      await api.delete(`${NODES}/${node}`);
      if (await api.get(`${NODES}/${node}`)) return "its record is still there";
      await api.delete(passwordOf(node));
      return undefined;
    });
  },
};

/** While this secret exists, no other host can join under the name. */
function passwordOf(node: string): string {
  return `${SYSTEM}/secrets/${node}.node-password.k3s`;
}

export function refuseLossOfQuorum(leaving: string, servers: readonly Node[]): void {
  const others = servers.filter(({ metadata }) => metadata.name !== leaving);
  const down = unreadyAmong(others);
  if (others.length === servers.length || others.length - down.length > others.length / 2) return;
  throw new KkError({
    code: "change-refused",
    message: `etcd would have no quorum without ${leaving}: ${down.join(", ")} of the other servers cannot serve`,
    remedy: "Bring those back first. If most servers are lost for good, restore from a backup.",
  });
}
