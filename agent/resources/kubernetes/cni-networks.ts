import type { Host } from "../../host/host.ts";

/** The names that a cluster's CNI configuration may have. podman and nerdctl run the same plugins under other names. */
export const CLUSTER_NETWORKS: readonly string[] = ["kkctl", "cbr0", "k8s-pod-network", "cilium", "kube-ovn"];

export const CNI_STATE = "/var/lib/cni";

/** All of the plugins' state, unless another network has address leases there. */
export async function clusterCniState(host: Host): Promise<string[]> {
  const networks = await host.list(`${CNI_STATE}/networks`);
  const ours = networks.filter((name) => CLUSTER_NETWORKS.includes(name));
  return ours.length === networks.length ? [CNI_STATE] : ours.map((name) => `${CNI_STATE}/networks/${name}`);
}
