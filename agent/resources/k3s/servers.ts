import type { KubeApi } from "../../kubernetes/api.ts";
import { isReady, NODES, type Node } from "../../kubernetes/objects.ts";

/** The nodes that are members of k3s's etcd. */
export function etcdServers(api: KubeApi): Promise<Node[]> {
  return api.list<Node>(NODES, { labelSelector: "node-role.kubernetes.io/etcd" });
}

/** etcd runs in one process with the kubelet, so a server's readiness stands for its member's. */
export function unreadyAmong(servers: readonly Node[]): string[] {
  return servers.filter((server) => !isReady(server)).map(({ metadata }) => metadata.name);
}
