import { isIPv6 } from "node:net";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { ReadContext } from "../../host/host.ts";
import { interfacesIn } from "../../system/interfaces.ts";
import type { ActContext } from "../resource.ts";

const LINK = "kube-ipvs0";
/** kube-proxy lists each address and port that it serves in one of these sets. */
const ADDRESS_ENTRY =
  /^add KUBE-(?:6-)?(?:CLUSTER-IP|EXTERNAL-IP(?:-LOCAL)?|LOAD-BALANCER|NODE-PORT-SCTP(?:-HASH)?) (\S+),(\w+):(\d+)$/gm;
/** These have only the ports, which it serves at the node's addresses. */
const NODE_PORT_ENTRY = /^add KUBE-(6-)?NODE-PORT-(TCP|UDP) (\d+)$/gm;
const PROTOCOL_FLAGS: Partial<Record<string, string>> = { tcp: "-t", udp: "-u", sctp: "--sctp-service" };

/**
 * Deletes kube-proxy's virtual services, and leaves others such as keepalived's. Only kube-proxy's IP sets tell them
 * apart, so this comes before those go.
 */
export async function removeKubeProxyServices(context: ReadContext & Pick<ActContext, "warn">): Promise<void> {
  const { host, signal } = context;
  if (!(await host.list("/sys/class/net")).includes(LINK)) return;
  if (!(await host.which("ipvsadm")) || !(await host.which("ipset"))) {
    context.warn({
      code: "command-failed",
      message: "kube-proxy's IPVS services stay, as the node lacks `ipvsadm` or `ipset`",
      remedy: "Reboot the node before it joins another cluster.",
    });
    return;
  }
  const served = await servedByKubeProxy(context);
  const { stdout: table } = await host.run(["ipvsadm", "--save", "--numeric"], { signal });
  const services = (line: RegExp): string[] => [...table.matchAll(line)].flatMap(([, service]) => service ?? []);
  // kube-proxy reaches pods by NAT, and never by direct routing or a tunnel.
  const others = new Set(services(/^-a (\S+ \S+) -r \S+ -[gi] /gm));
  const own = services(/^-A (\S+ \S+)/gm).filter((service) => served.has(service) && !others.has(service));
  await host.run(["ipvsadm", "--restore"], { input: own.map((service) => `-D ${service}\n`).join(""), signal });
}

/** The services in kube-proxy's IP sets, as ipvsadm names them. */
async function servedByKubeProxy(context: ReadContext): Promise<Set<string>> {
  const { stdout: sets } = await context.host.run(["ipset", "save"], { signal: context.signal });
  const nodeAddresses = (await interfacesIn(context))
    .filter(({ name }) => name !== LINK)
    .flatMap(({ addresses }) => addresses);
  const nameOf = (protocol = "", host = "", port = ""): string =>
    `${PROTOCOL_FLAGS[protocol.toLowerCase()]} ${formatHostPort({ host, port: Number(port) })}`;
  return new Set([
    ...[...sets.matchAll(ADDRESS_ENTRY)].map(([, address, protocol, port]) => nameOf(protocol, address, port)),
    ...[...sets.matchAll(NODE_PORT_ENTRY)].flatMap(([, ofIpv6, protocol, port]) =>
      nodeAddresses
        .filter((address) => isIPv6(address) === Boolean(ofIpv6))
        .map((address) => nameOf(protocol, address, port)),
    ),
  ]);
}
