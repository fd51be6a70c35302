import type { ReadHost, WriteContext } from "../../host/host.ts";

/** The names that a cluster's CNI configuration may have. podman and nerdctl run the same plugins under other names. */
const CLUSTER_NETWORKS: readonly string[] = ["kkctl", "cbr0", "k8s-pod-network", "cilium", "kube-ovn"];
/** The folder in which CNI plugins keep their state. */
export const CNI_STATE = "/var/lib/cni";
const STATE_FOLDERS = ["networks", "results", "cache", "flannel"];
const CLUSTER_CHAIN = /^(KUBE|KKCTL|FLANNEL|CILIUM|OVN)[-_]|^cali-/;
/** A CNI plugin names the network in the comment of its jump to a container's chain. */
const CONTAINER_JUMP = /^-A .*name: \\"([^"\\]+)\\" id: .*-j (CNI-\S+)$/gm;
const LINKS = [
  ...["cni0", "kube-ipvs0", "flannel.1", "flannel-v6.1", "vxlan.calico", "vxlan-v6.calico"],
  ...["cilium_host", "cilium_vxlan", "flannel-wg", "flannel-wg-v6"],
];
// kube-proxy's image may use another back end than the host's own iptables.
const TOOLS = ["iptables", "ip6tables"].flatMap((tool) => [tool, `${tool}-nft`, `${tool}-legacy`]);

/** Lists the plugins' state, or only the cluster's address leases if another network has some there. */
export async function clusterCniState(host: ReadHost): Promise<string[]> {
  const networks = await host.list(`${CNI_STATE}/networks`);
  const ours = networks.filter((name) => CLUSTER_NETWORKS.includes(name));
  return (ours.length === networks.length ? STATE_FOLDERS : ours.map((name) => `networks/${name}`)).map(
    (name) => `${CNI_STATE}/${name}`,
  );
}

/** Makes input for `iptables-restore --noflush` that deletes only the cluster's chains and the jumps to them. */
export function chainRemoval(saved: string): string {
  return [...saved.matchAll(/^\*(\w+)\n([\s\S]*?)^COMMIT$/gm)]
    .map(([, table, body = ""]) => {
      const chains = clusterChains(body);
      if (chains.size === 0) return "";
      const jumps = [...body.matchAll(/^-A ((\S+) .*-[jg] (\S+).*)$/gm)]
        .filter(([, , from = "", to = ""]) => !chains.has(from) && chains.has(to))
        .map(([, rule]) => `-D ${rule}`);
      const names = [...chains];
      const lines = [...names.map((chain) => `:${chain} - [0:0]`), ...jumps, ...names.map((chain) => `-X ${chain}`)];
      return `*${table}\n${lines.join("\n")}\nCOMMIT\n`;
    })
    .join("");
}

function clusterChains(table: string): Set<string> {
  const all = [...table.matchAll(/^:(\S+)/gm)].map(([, chain = ""]) => chain);
  const ofPods = new Set(
    [...table.matchAll(CONTAINER_JUMP)].flatMap(([, network = "", chain = ""]) =>
      CLUSTER_NETWORKS.includes(network) ? [chain] : [],
    ),
  );
  // Every network's host ports go through these, and the plugin makes them again when it needs them.
  const isShared = (chain: string): boolean => chain.startsWith("CNI-HOSTPORT-");
  const alone = all.every((chain) => !chain.startsWith("CNI-") || isShared(chain) || ofPods.has(chain));
  return new Set(all.filter((chain) => CLUSTER_CHAIN.test(chain) || ofPods.has(chain) || (alone && isShared(chain))));
}

/** Deletes the cluster's network links and firewall chains from the node. */
export async function removeClusterNetwork({ host, signal }: WriteContext): Promise<void> {
  // Most of these do not exist on any one node.
  for (const link of LINKS) await host.tryRun(["ip", "link", "delete", link], { signal });
  for (const family of ["ip", "ip6"]) await host.tryRun(["nft", "delete", "table", family, "kube-proxy"], { signal });
  for (const tool of TOOLS) {
    const input = chainRemoval((await host.tryRun([`${tool}-save`], { signal })).stdout);
    if (input !== "") await host.run([`${tool}-restore`, "-w", "--noflush"], { input, signal });
  }
}
