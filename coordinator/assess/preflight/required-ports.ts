import type { Cluster, ClusterNode } from "./check.ts";

const KUBELET = 10250;
const ETCD_CLIENT = 2379;
const ETCD = [ETCD_CLIENT, 2380];
/** The controller manager's and the scheduler's, on loopback. */
const LOCAL_CONTROL_PLANE = [10257, 10259];

/** A connection that the cluster will make. */
export interface Connection {
  readonly from: ClusterNode;
  readonly to: ClusterNode;
  readonly port: number;
  readonly udp?: true;
}

/** Those that must be free for what the node has yet to join. */
export function boundPorts(cluster: Cluster, member: ClusterNode): number[] {
  return [...kubernetesPorts(cluster, member), ...(member.etcd === "joining" ? ETCD : [])];
}

function kubernetesPorts(
  { apiPort, localBalancer }: Cluster,
  { controlPlane, kubelet, joined }: ClusterNode,
): number[] {
  if (!kubelet || joined) return [];
  if (controlPlane) return [apiPort, KUBELET, ...LOCAL_CONTROL_PLANE];
  return localBalancer ? [KUBELET, apiPort] : [KUBELET];
}

/** Every route has a new node at one end and a control plane or etcd at one end, so their number is linear in the nodes. */
export function routesToProve(cluster: Cluster): Connection[] {
  return [...kubernetesRoutes(cluster), ...etcdRoutes(cluster)];
}

/**
 * A firewall that trusts nodes by address does not know a worker that is added later, and the kubelet's port shows it.
 * `controls` come from nodes that have joined. Where one fails, the port is down or kept from them, and shows nothing.
 */
export function trustRoutes({ members }: Cluster): { routes: Connection[]; controls: Connection[] } {
  const guarded = members.filter(({ joined, host }) => joined && host.firewall);
  const routesFrom = (from: ClusterNode): Connection[] =>
    guarded.filter((to) => to !== from).map((to) => ({ from, to, port: KUBELET }));
  const routes = members.filter(({ joined, controlPlane }) => !joined && !controlPlane).flatMap(routesFrom);
  const senders = [true, false].flatMap(
    (kind) => members.find(({ joined, controlPlane }) => joined && controlPlane === kind) ?? [],
  );
  return { routes, controls: routes.length > 0 ? senders.flatMap(routesFrom) : [] };
}

/** One to each new node. On a node that has joined, the kernel has the port, and does not answer. */
export function tunnelRoutes({ plan, kubernetes, members }: Cluster): Connection[] {
  const port = plan.network.tunnelPort(kubernetes);
  if (port === undefined) return [];
  return members
    .filter(({ joined }) => !joined)
    .flatMap((to) => {
      const from = members.find((other) => other !== to);
      return from ? [{ from, to, port, udp: true }] : [];
    });
}

function kubernetesRoutes({ members, apiPort }: Cluster): Connection[] {
  return members
    .filter(({ controlPlane }) => controlPlane)
    .flatMap((controlPlane) =>
      members
        .filter((other) => other !== controlPlane && !(other.joined && controlPlane.joined))
        .flatMap((other) => [
          { from: other, to: controlPlane, port: apiPort },
          { from: controlPlane, to: other, port: KUBELET },
        ]),
    );
}

function etcdRoutes({ peers }: Cluster): Connection[] {
  const callers = peers.filter(({ etcd, controlPlane }) => etcd || controlPlane);
  const isNew = ({ etcd, joined }: ClusterNode): boolean => (etcd ? etcd === "joining" : !joined);
  return callers
    .filter(({ etcd }) => etcd)
    .flatMap((to) =>
      callers
        .filter((from) => from !== to && (isNew(from) || isNew(to)))
        .flatMap((from) => (from.etcd ? ETCD : [ETCD_CLIENT]).map((port) => ({ from, to, port }))),
    );
}
