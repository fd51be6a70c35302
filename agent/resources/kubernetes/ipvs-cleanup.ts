import ipaddr from "ipaddr.js";
import { messageOf } from "../../../shared/errors.ts";
import type { ReadContext } from "../../host/host.ts";
import { interfacesIn } from "../../system/interfaces.ts";
import { destroyIpSets, ipSetEntries, ipSetNames } from "../../system/ip-sets.ts";
import { deleteVirtualServices, IP_PROTOCOLS, type VirtualService, virtualServices } from "../../system/ipvs.ts";
import type { ActContext } from "../resource.ts";

/** kube-proxy lists each address and port that it serves in one of these sets. */
const ADDRESS_SET = /^KUBE-(6-)?(CLUSTER-IP|EXTERNAL-IP(-LOCAL)?|LOAD-BALANCER|NODE-PORT-SCTP(-HASH)?)$/;
/** These have only the ports, which it serves at the node's addresses. */
const NODE_PORT_SET = /^KUBE-(6-)?NODE-PORT-(TCP|UDP)$/;

type Context = ReadContext & Pick<ActContext, "warn">;

/**
 * Deletes kube-proxy's virtual services, and leaves others such as keepalived's. Only kube-proxy's IP sets tell them
 * apart, so this comes before those go.
 */
export async function removeKubeProxyServices(context: Context): Promise<void> {
  const services = await virtualServices(context.host);
  if (services.length === 0) return;
  await warnIfLeft("kube-proxy's IPVS services", context, async () =>
    deleteVirtualServices(await kubeProxysAmong(services, context), context),
  );
}

/** Destroys the cluster's IP sets on a node with no `ipset` program. kube-proxy and the plugins bring their own. */
export async function removeIpSets(pluginPrefixes: readonly string[], context: Context): Promise<void> {
  if (await context.host.which("ipset")) return;
  const prefixes = ["KUBE-", ...pluginPrefixes].filter((prefix) => prefix !== "");
  await warnIfLeft("the cluster's IP sets", context, async () => {
    const ours = (await ipSetNames(context)).filter((name) => prefixes.some((prefix) => name.startsWith(prefix)));
    await destroyIpSets(ours, context);
  });
}

async function kubeProxysAmong(services: readonly VirtualService[], context: ReadContext): Promise<VirtualService[]> {
  const served = new Set<string>();
  for (const name of await ipSetNames(context)) {
    const [ofNodePorts, ipv6, protocol] = NODE_PORT_SET.exec(name) ?? [];
    if (!ofNodePorts && !ADDRESS_SET.test(name)) continue;
    const entries = await ipSetEntries(name, context);
    const addresses = ofNodePorts ? await nodeAddresses(ipv6 ? "ipv6" : "ipv4", context) : [];
    const ofSet = protocol === "TCP" ? IP_PROTOCOLS.TCP : IP_PROTOCOLS.UDP;
    for (const entry of entries) {
      if (!ofNodePorts) served.add(keyOf(entry));
      for (const address of addresses) served.add(keyOf({ address, protocol: ofSet, port: entry.port }));
    }
  }
  return services.filter((service) => service.masquerades && served.has(keyOf(service)));
}

function keyOf({ address, protocol, port }: Partial<VirtualService>): string {
  return `${address} ${protocol} ${port}`;
}

async function nodeAddresses(kind: "ipv4" | "ipv6", context: ReadContext): Promise<string[]> {
  return (await interfacesIn(context))
    .filter(({ name }) => name !== "kube-ipvs0")
    .flatMap(({ addresses }) => addresses.map((address) => ipaddr.parse(address)))
    .filter((address) => address.kind() === kind)
    .map((address) => Buffer.from(address.toByteArray()).toString("hex"));
}

/** What stays in the kernel does not outlive a reboot, so it does not fail the reset. */
async function warnIfLeft(what: string, context: Context, remove: () => Promise<void>): Promise<void> {
  await remove().catch((caught: unknown) => {
    context.signal.throwIfAborted();
    const message = `some of ${what} may stay until the node reboots, as ${messageOf(caught)}`;
    context.warn({ code: "command-failed", message, remedy: "Reboot the node before it joins another cluster." });
  });
}
