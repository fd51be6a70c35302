import type { NetworkLeftovers } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { ReadHost } from "../../host/host.ts";
import type { ActContext } from "../resource.ts";
import { removeFloatingAddress, removeRoutes, switchOffLinks } from "./route-cleanup.ts";

type Leftovers = Pick<NetworkLeftovers, "links" | "chainPrefixes" | "ruleMarks" | "cniNetworks">;

/**
 * What kube-proxy and the first release's plugins leave. That release's steps name nothing, and neither does the step
 * for an adopted node, so these always count. A later plugin's come with the step.
 */
const ALWAYS: Leftovers = {
  links: [
    ...["cni0", "kube-ipvs0", "flannel.1", "flannel-v6.1", "vxlan.calico", "vxlan-v6.calico"],
    ...["cilium_host", "cilium_vxlan", "flannel-wg", "flannel-wg-v6"],
    // The DNS cache can outlast its field in the plan.
    "nodelocaldns",
  ],
  chainPrefixes: [
    ...["KUBE", "KKCTL", "FLANNEL", "CILIUM", "OVN"].flatMap((name) => [`${name}-`, `${name}_`]),
    "cali-",
  ],
  ruleMarks: ["NodeLocal DNS Cache"],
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

/** Makes input for `iptables-restore --noflush` that deletes only the cluster's chains, the jumps to them and its marked rules. */
export function chainRemoval(saved: string, named?: Leftovers): string {
  return [...saved.matchAll(/^\*(\w+)\n([\s\S]*?)^COMMIT$/gm)]
    .map(([, table, body = ""]) => {
      const chains = clusterChains(body, named);
      const isMarked = (rule: string): boolean => allOf("ruleMarks", named).some((mark) => rule.includes(mark));
      const jumps = [...body.matchAll(/^-A ((\S+)(?:.* -[jg] (\S+))?.*)$/gm)]
        .filter(([, rule = "", from = "", to = ""]) => !chains.has(from) && (chains.has(to) || isMarked(rule)))
        .map(([, rule]) => `-D ${rule}`);
      const names = [...chains];
      const lines = [...names.map((chain) => `:${chain} - [0:0]`), ...jumps, ...names.map((chain) => `-X ${chain}`)];
      return lines.length > 0 ? `*${table}\n${lines.join("\n")}\nCOMMIT\n` : "";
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

/** Deletes the cluster's network links, routes, firewall chains and IP sets from the node. */
export async function removeClusterNetwork(context: ActContext, named?: NetworkLeftovers): Promise<void> {
  const { host, signal } = context;
  await removeLinksAndRoutes(named, context);
  for (const family of ["ip", "ip6"]) {
    const { exitCode } = await host.tryRun(["nft", "list", "table", family, "kube-proxy"], { signal, tailOnly: true });
    if (exitCode === 0) await host.run(["nft", "delete", "table", family, "kube-proxy"], { signal });
  }
  for (const tool of TOOLS) {
    const input = chainRemoval((await host.tryRun([`${tool}-save`], { signal })).stdout, named);
    if (input !== "") await host.run([`${tool}-restore`, "-w", "--noflush"], { input, signal });
  }
  // Sets can go only after the rules that use them. A node that has no `ipset` keeps them, unused, until it reboots.
  const prefixes = ["KUBE-", ...(named?.setPrefixes ?? [])].filter((prefix) => prefix !== "");
  for (const set of (await host.tryRun(["ipset", "list", "-name"], { signal })).stdout.split("\n")) {
    if (!prefixes.some((prefix) => set.startsWith(prefix))) continue;
    const { exitCode, stderr } = await host.tryRun(["ipset", "destroy", set], { signal });
    if (exitCode === 0) continue;
    // A set does nothing by itself, and the rule that holds it is not the cluster's to delete.
    const remedy = `Delete any rule that uses it, then run \`ipset destroy ${set}\`.`;
    context.warn({ code: "command-failed", message: `the IP set ${set} stays: ${stderr.trim()}`, remedy });
  }
}

async function removeLinksAndRoutes(named: NetworkLeftovers | undefined, context: ActContext): Promise<void> {
  const { host, signal } = context;
  // k3s needs none of the node's, and a node that never joined may not have it yet.
  if (!(await host.which("ip"))) {
    const message = "the node has no `ip` program, so any links, routes and addresses of the cluster stay";
    if (named) context.warn({ code: "command-failed", message, remedy: "Reboot the node." });
    return;
  }
  if (named?.floatingAddress) await removeFloatingAddress(named.floatingAddress, context);
  if (named) {
    await removeRoutes(named, context);
    await switchOffLinks(named, context);
  }
  for (const link of await linksOf(named, host)) {
    await host.run(["ip", "link", "delete", link], { signal }).catch(async (caught: unknown) => {
      // A link that has a peer may have gone with it.
      if ((await linksOf(named, host)).includes(link)) throw caught;
    });
  }
}

async function linksOf(named: Leftovers | undefined, host: ReadHost): Promise<string[]> {
  const fits = (name: string, pattern: string): boolean =>
    name.length === pattern.length &&
    [...name].every((letter, at) => letter === pattern[at] || (pattern[at] === "?" && /[0-9a-f]/.test(letter)));
  return (await host.list("/sys/class/net")).filter((name) => allOf("links", named).some((link) => fits(name, link)));
}

/** An empty name is left out, since as a prefix it would match every chain of the node. */
function allOf(kind: keyof Leftovers, named: Leftovers | undefined): string[] {
  return [...new Set([...ALWAYS[kind], ...(named?.[kind] ?? [])])].filter((name) => name !== "");
}
