import type { Cluster, ClusterNode } from "./check.ts";

const KUBELET = 10250;
const ETCD_CLIENT = 2379;
const ETCD = [ETCD_CLIENT, 2380];
/** The ports of the controller manager and the scheduler, on loopback. */
const LOCAL_CONTROL_PLANE = [10257, 10259];

/** A connection that the cluster will make. */
export interface Connection {
  readonly from: ClusterNode;
  readonly to: ClusterNode;
  readonly port: number;
  readonly udp?: true;
}

/** The ports that must be free on a node before it joins the cluster or etcd. */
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

/**
 * The connections to test. Each has a new node at one end and a control plane or etcd node at one end, so their number
 * grows linearly with the nodes.
 */
export function routesToProve(cluster: Cluster): Connection[] {
  return [...kubernetesRoutes(cluster), ...etcdRoutes(cluster)];
}

/**
 * The connections from new workers to the kubelets of firewalled nodes, since a firewall that trusts nodes by address
 * does not know a worker that is added later. `controls` are the same connections from nodes that have joined. If a
 * control fails too, the port is closed to all, and the test shows nothing.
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

/**
 * One UDP connection to each new node's tunnel port. On a joined node, the kernel has that port and does not answer.
 */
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
