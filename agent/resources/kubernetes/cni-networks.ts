import type { Host } from "../../host/host.ts";

/** The names that a cluster's CNI configuration may have. podman and nerdctl run the same plugins under other names. */
export const CLUSTER_NETWORKS: readonly string[] = ["kkctl", "cbr0", "k8s-pod-network", "cilium", "kube-ovn"];

export const CNI_STATE = "/var/lib/cni";
const STATE_FOLDERS = ["networks", "results", "cache", "flannel"];

/** The plugins' state, or only the cluster's address leases if another network has some there. */
export async function clusterCniState(host: Host): Promise<string[]> {
  const networks = await host.list(`${CNI_STATE}/networks`);
  const ours = networks.filter((name) => CLUSTER_NETWORKS.includes(name));
  return (ours.length === networks.length ? STATE_FOLDERS : ours.map((name) => `networks/${name}`)).map(
    (name) => `${CNI_STATE}/${name}`,
  );
}
