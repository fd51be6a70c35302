import type { NetworkLeftovers } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { ReadHost, WriteContext } from "../../host/host.ts";

type Leftovers = Pick<NetworkLeftovers, "links" | "chainPrefixes" | "cniNetworks">;

/**
 * What kube-proxy and the first release's plugins leave. That release's steps name nothing, and neither does the step
 * for an adopted node, so these always count. A later plugin's come with the step.
 */
const ALWAYS: Leftovers = {
  links: [
    ...["cni0", "kube-ipvs0", "flannel.1", "flannel-v6.1", "vxlan.calico", "vxlan-v6.calico"],
    ...["cilium_host", "cilium_vxlan", "flannel-wg", "flannel-wg-v6"],
  ],
  chainPrefixes: [
    ...["KUBE", "KKCTL", "FLANNEL", "CILIUM", "OVN"].flatMap((name) => [`${name}-`, `${name}_`]),
    "cali-",
  ],
  // podman and nerdctl run the same plugins under other names.
  cniNetworks: ["kkctl", "cbr0", "k8s-pod-network", "cilium", "kube-ovn"],
};
/** The folder in which CNI plugins keep their state. */
export const CNI_STATE = "/var/lib/cni";
const STATE_FOLDERS = ["networks", "results", "cache", "flannel"];
/** A CNI plugin names the network in the comment of its jump to a container's chain. */
const CONTAINER_JUMP = /^-A .*name: \\"([^"\\]+)\\" id: .*-j (CNI-\S+)$/gm;
// kube-proxy's image may use another back end than the host's own iptables.
const TOOLS = ["iptables", "ip6tables"].flatMap((tool) => [tool, `${tool}-nft`, `${tool}-legacy`]);

/** Lists the plugins' state, or only the cluster's address leases if another network has some there. */
export async function clusterCniState(host: ReadHost, named?: Leftovers): Promise<string[]> {
  const networks = await host.list(`${CNI_STATE}/networks`);
  const ours = networks.filter((name) => allOf("cniNetworks", named).includes(name));
  return (ours.length === networks.length ? STATE_FOLDERS : ours.map((name) => `networks/${name}`)).map(
    (name) => `${CNI_STATE}/${name}`,
  );
}

/** Makes input for `iptables-restore --noflush` that deletes only the cluster's chains and the jumps to them. */
export function chainRemoval(saved: string, named?: Leftovers): string {
  return [...saved.matchAll(/^\*(\w+)\n([\s\S]*?)^COMMIT$/gm)]
    .map(([, table, body = ""]) => {
      const chains = clusterChains(body, named);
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

function clusterChains(table: string, named: Leftovers | undefined): Set<string> {
  const all = [...table.matchAll(/^:(\S+)/gm)].map(([, chain = ""]) => chain);
  const ofPods = new Set(
    [...table.matchAll(CONTAINER_JUMP)].flatMap(([, network = "", chain = ""]) =>
      allOf("cniNetworks", named).includes(network) ? [chain] : [],
    ),
  );
  // Every network's host ports go through these, and the plugin makes them again when it needs them.
  const isShared = (chain: string): boolean => chain.startsWith("CNI-HOSTPORT-");
  const alone = all.every((chain) => !chain.startsWith("CNI-") || isShared(chain) || ofPods.has(chain));
  const isOurs = (chain: string): boolean => allOf("chainPrefixes", named).some((prefix) => chain.startsWith(prefix));
  return new Set(all.filter((chain) => isOurs(chain) || ofPods.has(chain) || (alone && isShared(chain))));
}

/** Deletes the cluster's network links and firewall chains from the node. */
export async function removeClusterNetwork({ host, signal }: WriteContext, named?: Leftovers): Promise<void> {
  // Most of these do not exist on any one node.
  for (const link of allOf("links", named)) await host.tryRun(["ip", "link", "delete", link], { signal });
  for (const family of ["ip", "ip6"]) await host.tryRun(["nft", "delete", "table", family, "kube-proxy"], { signal });
  for (const tool of TOOLS) {
    const input = chainRemoval((await host.tryRun([`${tool}-save`], { signal })).stdout, named);
    if (input !== "") await host.run([`${tool}-restore`, "-w", "--noflush"], { input, signal });
  }
}

/** An empty name is left out, since as a prefix it would match every chain of the node. */
function allOf(kind: keyof Leftovers, named: Leftovers | undefined): string[] {
  return [...new Set([...ALWAYS[kind], ...(named?.[kind] ?? [])])].filter((name) => name !== "");
}
