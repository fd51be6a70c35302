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

function apiPort({ kubernetes }: Cluster): number {
  return kubernetes.endpoint?.port ?? 6443;
}

/** Those that other nodes connect to. */
export function servedPorts(cluster: Cluster, { controlPlane }: Member): number[] {
  return controlPlane ? [apiPort(cluster), ...ETCD, KUBELET] : [KUBELET];
}

/** Those that must be free before the node joins. */
export function boundPorts(cluster: Cluster, member: Member): number[] {
  return [...servedPorts(cluster, member), ...(member.controlPlane ? LOCAL_CONTROL_PLANE : [])];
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
          { from: other, to: controlPlane, port: apiPort(cluster) },
          { from: controlPlane, to: other, port: KUBELET },
          ...(other.controlPlane ? ETCD.map((port) => ({ from: other, to: controlPlane, port })) : []),
        ]),
    );
}
