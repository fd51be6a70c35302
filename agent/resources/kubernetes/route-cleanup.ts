import { isIP, isIPv6 } from "node:net";
import type { NetworkLeftovers, SubnetRoutes } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { parseCidr } from "../../../shared/values/cidr.ts";
import { parseIp } from "../../../shared/values/host.ts";
import type { ReadContext, ReadHost, WriteContext } from "../../host/host.ts";

/** The protocol of any route whose maker names none, such as Flannel or an administrator with `ip route add`. */
const UNMARKED = "boot";

/** Deletes the routes that the cluster's network plugin made. */
export async function removeRoutes(named: NetworkLeftovers, context: WriteContext): Promise<void> {
  const { host, signal } = context;
  for (const range of named.podRanges) {
    for (const protocol of named.routeProtocols) {
      if ((await routesInto(range, protocol, context)).length === 0) continue;
      await host.run(routeCommand("flush", range, protocol), { signal });
    }
  }
  if (named.subnetRoutes) await removeSubnetRoutes(named.subnetRoutes, context);
}

/** Deletes the address where it stands alone, as kube-vip adds it. With a subnet, it is the administrator's. */
export async function removeFloatingAddress(address: string, { host, signal }: WriteContext): Promise<void> {
  const length = isIPv6(address) ? "128" : "32";
  const { stdout } = await host.run(["ip", "-oneline", "address", "show", "to", address], { signal });
  for (const [, link = "", prefix] of stdout.matchAll(/^\d+: (\S+) +inet6? [^/\s]+\/(\d+)/gm)) {
    if (prefix === length) await host.run(["ip", "address", "delete", `${address}/${length}`, "dev", link], { signal });
  }
}

/** Takes the cluster's addresses, and with them its routes, from the links that cannot be deleted. */
export async function switchOffLinks(named: NetworkLeftovers, { host, signal }: WriteContext): Promise<void> {
  const ip = async (...args: string[]): Promise<string> => (await host.run(["ip", ...args], { signal })).stdout;
  const present = await host.list("/sys/class/net");
  for (const link of [...named.lastingLinks, ...named.sharedLinks].filter((name) => present.includes(name))) {
    const ranges = named.sharedLinks.includes(link) ? named.podRanges : ["0.0.0.0/0", "::/0"];
    for (const range of ranges) await ip("address", "flush", "dev", link, "to", range);
    const others = await ip("-oneline", "address", "show", "dev", link);
    if (!/ scope (global|host)/.test(others)) await ip("link", "set", link, "down");
  }
}

async function removeSubnetRoutes({ prefixLengths, nodes }: SubnetRoutes, context: WriteContext): Promise<void> {
  const { host, signal } = context;
  const gateways = await addressesOf(nodes, host);
  for (const [range, length] of Object.entries(prefixLengths)) {
    for (const route of await routesInto(range, UNMARKED, context)) {
      const [, subnet = "", via = ""] = /^(\S+) via (\S+) /.exec(route) ?? [];
      if (!subnet.endsWith(`/${length}`) || !gateways.has(via)) continue;
      await host.run(["ip", "route", "delete", subnet, "via", via, "proto", UNMARKED], { signal });
    }
  }
}

/** Names are sought only in /etc/hosts, where kkctl keeps the nodes' until the reset has ended. */
async function addressesOf(nodes: readonly string[], host: ReadHost): Promise<Set<string>> {
  const wanted = new Set(nodes);
  const listed = ((await host.readText("/etc/hosts")) ?? "").split("\n").flatMap((line) => {
    const [address = "", ...names] = line.replace(/#.*/, "").trim().split(/\s+/);
    return names.some((name) => wanted.has(name)) ? [address] : [];
  });
  return new Set([...nodes, ...listed].filter((address) => isIP(address) && !address.includes("%")).map(parseIp));
}

/** Lists routes of the main table. It asks for all tables, since `ip` fails for one that has never had a route. */
async function routesInto(range: string, protocol: string, { host, signal }: ReadContext): Promise<string[]> {
  const { stdout } = await host.run([...routeCommand("show", range, protocol), "table", "all"], { signal });
  return stdout.split("\n").filter((line) => line !== "" && !line.includes(" table "));
}

function routeCommand(verb: "show" | "flush", range: string, protocol: string): string[] {
  return ["ip", "-oneline", `-${parseCidr(range).family}`, "route", verb, "root", range, "proto", protocol];
}
