// The kernel's IPVS table, without the `ipvsadm` program. The numbers are those of linux/ip_vs.h and genetlink.h.
import type { ReadContext, ReadHost } from "../host/host.ts";
import { askKernel, attribute, NESTED, uint16, valuesAt } from "./netlink.ts";

export const IP_PROTOCOLS = { TCP: 6, UDP: 17, SCTP: 132 } as const;
const SERVICE = /^(TCP|UDP|SCTP) +\[?([\da-f:]+?)\]?:([\da-f]{4}) .*((?:\n +->.*)*)/gim;

const FIND_FAMILY = { type: 0x10, command: 3, attributes: [attribute(2, Buffer.from("IPVS\0"))] };
const FAMILY_ID = 1;
const DELETE_SERVICE = 3;
const OF_COMMAND = { service: 1 } as const;
const OF_SERVICE = { family: 1, protocol: 2, address: 3, port: 4 } as const;
const ADDRESS_FAMILIES = { ipv4: 2, ipv6: 10 } as const;

export interface VirtualService {
  /** Its bytes, in hexadecimal. */
  readonly address: string;
  readonly protocol: number;
  readonly port: number;
  /** Whether it reaches all its real servers by NAT, and none by direct routing or a tunnel. */
  readonly masquerades: boolean;
}

/** Lists the virtual services that have an address, and so not those of a firewall mark. */
export async function virtualServices(host: ReadHost): Promise<VirtualService[]> {
  const table = (await host.readText("/proc/net/ip_vs")) ?? "";
  return [...table.matchAll(SERVICE)].map(([, protocol, address = "", port = "", servers = ""]) => ({
    address: address.replaceAll(":", "").toLowerCase(),
    protocol: IP_PROTOCOLS[protocol as keyof typeof IP_PROTOCOLS],
    port: Number.parseInt(port, 16),
    masquerades: !/ (Route|Tunnel) /.test(servers),
  }));
}

export async function deleteVirtualServices(services: readonly VirtualService[], context: ReadContext): Promise<void> {
  if (services.length === 0) return;
  const [family] = await askKernel("generic", [FIND_FAMILY], context);
  const type = (family && valuesAt(family, [FAMILY_ID])[0]?.readUInt16LE()) ?? 0;
  const requests = services.map((service) => ({ type, command: DELETE_SERVICE, attributes: [encode(service)] }));
  await askKernel("generic", requests, context);
}

function encode({ address, protocol, port }: VirtualService): Buffer {
  return attribute(
    OF_COMMAND.service | NESTED,
    attribute(OF_SERVICE.family, uint16(address.length === 8 ? ADDRESS_FAMILIES.ipv4 : ADDRESS_FAMILIES.ipv6)),
    attribute(OF_SERVICE.protocol, uint16(protocol)),
    attribute(OF_SERVICE.address, Buffer.from(address.padEnd(32, "0"), "hex")),
    attribute(OF_SERVICE.port, uint16(port).reverse()),
  );
}
