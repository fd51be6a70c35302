// The kernel's IP sets, without the `ipset` program. The numbers are those of linux/netfilter/ipset/ip_set.h.
import type { ReadContext } from "../host/host.ts";
import { askKernel, attribute, BIG_ENDIAN, type Request, valuesAt } from "./netlink.ts";

const COMMANDS = { destroy: 0x603, list: 0x607 } as const;
const OF_SET = { protocol: 1, name: 2, flags: 6, entry: 7, entries: 8 } as const;
const OF_ENTRY = { address: 1, port: 4, protocol: 7 } as const;
const OF_ADDRESS = [1, 2];
/** The version of the protocol that all kernels speak. */
const VERSION = attribute(OF_SET.protocol, Buffer.of(6));
const NAMES_ONLY = attribute(OF_SET.flags | BIG_ENDIAN, Buffer.of(0, 0, 0, 2));

/** A member of a set, with those parts that the set's type has. */
export interface IpSetEntry {
  /** Its bytes, in hexadecimal. */
  readonly address?: string;
  readonly protocol?: number;
  readonly port?: number;
}

/** Lists the sets' names. It asks only a kernel that has the module, since asking would load it. */
export async function ipSetNames(context: ReadContext): Promise<string[]> {
  if (!(await context.host.stat("/sys/module/ip_set"))) return [];
  const request = { type: COMMANDS.list, attributes: [VERSION, NAMES_ONLY], dump: true };
  const answers = await askKernel("netfilter", [request], context);
  return answers
    .flatMap((answer) => valuesAt(answer, [OF_SET.name]))
    .map((name) => name.toString().replace(/\0+$/, ""));
}

export async function ipSetEntries(name: string, context: ReadContext): Promise<IpSetEntry[]> {
  const answers = await askKernel("netfilter", [{ ...about(name, COMMANDS.list), dump: true }], context);
  return answers
    .flatMap((answer) => valuesAt(answer, [OF_SET.entries, OF_SET.entry]))
    .map((entry) => ({
      address: OF_ADDRESS.flatMap((family) => valuesAt(entry, [OF_ENTRY.address, family]))[0]?.toString("hex"),
      protocol: valuesAt(entry, [OF_ENTRY.protocol])[0]?.readUInt8(),
      port: valuesAt(entry, [OF_ENTRY.port])[0]?.readUInt16BE(),
    }));
}

/** Destroys the sets. One that a rule still uses stays, and makes this throw once the others have gone. */
export async function destroyIpSets(names: readonly string[], context: ReadContext): Promise<void> {
  const requests = names.map((name) => about(name, COMMANDS.destroy));
  await askKernel("netfilter", requests, context);
}

function about(name: string, type: number): Request {
  return { type, attributes: [VERSION, attribute(OF_SET.name, Buffer.from(`${name}\0`))] };
}
