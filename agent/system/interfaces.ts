import type { ReadContext } from "../host/host.ts";

/** A network interface, with those of its addresses that reach beyond its link. */
export interface Interface {
  readonly name: string;
  readonly mtu: number;
  readonly addresses: string[];
}

interface Listed {
  readonly ifname: string;
  readonly mtu: number;
  readonly addr_info?: readonly { local: string; scope: string }[];
}

/** Lists the interfaces of the node, or of the network namespace that the command `entry` enters. */
export async function interfacesIn({ host, signal }: ReadContext, entry: readonly string[] = []): Promise<Interface[]> {
  const { stdout } = await host.run([...entry, "ip", "-json", "address", "show"], { signal });
  return (JSON.parse(stdout) as Listed[]).map(({ ifname, mtu, addr_info = [] }) => ({
    name: ifname,
    mtu,
    addresses: addr_info.filter(({ scope }) => scope === "global").map(({ local }) => local),
  }));
}
