import type { Cluster, Member } from "./check.ts";

const KUBELET = 10250;
const ETCD = [2379, 2380];
/** The controller manager's and the scheduler's, on loopback. */
const LOCAL_CONTROL_PLANE = [10257, 10259];

/** A connection that the cluster will make. */
export interface Route {
  readonly from: Member;
  readonly to: Member;
  readonly port: number;
}

/** Those that other nodes connect to. */
export function servedPorts(cluster: Cluster, { controlPlane }: Member): number[] {
  return controlPlane ? [cluster.apiPort, ...(cluster.stackedEtcd ? ETCD : []), KUBELET] : [KUBELET];
}

/** Those that must be free before the node joins. */
export function boundPorts(cluster: Cluster, member: Member): number[] {
  if (member.controlPlane) return [...servedPorts(cluster, member), ...LOCAL_CONTROL_PLANE];
  return cluster.localBalancer ? [KUBELET, cluster.apiPort] : [KUBELET];
}

/** Every route has a control plane at one end and a new node at one end, so their number is linear in the nodes. */
export function routesToProve(cluster: Cluster): Route[] {
  const { members } = cluster;
  return members
    .filter(({ controlPlane }) => controlPlane)
    .flatMap((controlPlane) =>
      members
        .filter((other) => other !== controlPlane && !(other.joined && controlPlane.joined))
        .flatMap((other) => [
          { from: other, to: controlPlane, port: cluster.apiPort },
          { from: controlPlane, to: other, port: KUBELET },
          ...(other.controlPlane && cluster.stackedEtcd
            ? ETCD.map((port) => ({ from: other, to: controlPlane, port }))
            : []),
        ]),
    );
}
