import type { ReadContext } from "../resource.ts";

const CLUSTER_CHAIN = /^(KUBE|CNI|KKCTL|FLANNEL|CILIUM|OVN)[-_]|^cali-/;
const LINKS = [
  ...["cni0", "kube-ipvs0", "flannel.1", "flannel-v6.1", "vxlan.calico", "vxlan-v6.calico"],
  ...["cilium_host", "cilium_vxlan", "flannel-wg", "flannel-wg-v6"],
];
// kube-proxy's image may use another back end than the host's own iptables.
const TOOLS = ["iptables", "ip6tables"].flatMap((tool) => [tool, `${tool}-nft`, `${tool}-legacy`]);

/** Input for `iptables-restore --noflush` that deletes the cluster's chains and the jumps to them, and nothing else. */
export function chainRemoval(saved: string): string {
  return [...saved.matchAll(/^\*(\w+)\n([\s\S]*?)^COMMIT$/gm)]
    .map(([, table, body = ""]) => {
      const chains = [...body.matchAll(/^:(\S+)/gm)]
        .map(([, chain = ""]) => chain)
        .filter((chain) => CLUSTER_CHAIN.test(chain));
      if (chains.length === 0) return "";
      const jumps = [...body.matchAll(/^-A ((\S+) .*-[jg] (\S+).*)$/gm)]
        .filter(([, , from = "", to = ""]) => !CLUSTER_CHAIN.test(from) && CLUSTER_CHAIN.test(to))
        .map(([, rule]) => `-D ${rule}`);
      const lines = [...chains.map((chain) => `:${chain} - [0:0]`), ...jumps, ...chains.map((chain) => `-X ${chain}`)];
      return `*${table}\n${lines.join("\n")}\nCOMMIT\n`;
    })
    .join("");
}

export async function removeClusterNetwork({ host, signal }: ReadContext): Promise<void> {
  // Most of these do not exist on any one node.
  for (const link of LINKS) await host.tryRun(["ip", "link", "delete", link], { signal });
  for (const family of ["ip", "ip6"]) await host.tryRun(["nft", "delete", "table", family, "kube-proxy"], { signal });
  for (const tool of TOOLS) {
    const input = chainRemoval((await host.tryRun([`${tool}-save`], { signal })).stdout);
    if (input !== "") await host.run([`${tool}-restore`, "-w", "--noflush"], { input, signal });
  }
}
