import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { InvalidValue } from "./invalid-value.ts";

export interface Cidr {
  readonly family: 4 | 6;
  readonly first: bigint;
  readonly prefix: number;
}

const BITS = { 4: 32, 6: 128 } as const;

/** The address alone, of one that has a prefix length. */
export function withoutPrefix(text: string): string {
  return text.replace(/\/\d+$/, "");
}

/** The range that an address with a prefix length lies in, such as an interface's `10.0.0.4/24`. */
export function networkOf(text: string): Cidr {
  if (!isIP(withoutPrefix(text)) || !ipaddr.isValidCIDR(text)) {
    throw new InvalidValue(`"${text}" is not an IP range`, "Write one such as 10.233.0.0/18 or fd00:1::/56.");
  }
  const [address, prefix] = ipaddr.parseCIDR(text);
  const family = address.kind() === "ipv4" ? 4 : 6;
  const hostBits = BigInt(BITS[family] - prefix);
  return { family, first: (toNumber(address.toString()) >> hostBits) << hostBits, prefix };
}

export function parseCidr(text: string): Cidr {
  const cidr = networkOf(text.trim());
  if (cidr.first !== toNumber(ipaddr.parseCIDR(text.trim())[0].toString())) {
    throw new InvalidValue(`${text} does not start at the start of its range`, `Write ${formatCidr(cidr)}.`);
  }
  return cidr;
}

export function formatCidr(cidr: Cidr): string {
  return `${nthAddress(cidr, 0)}/${cidr.prefix}`;
}

export function nthAddress({ family, first }: Cidr, index: number): string {
  const hex = (first + BigInt(index)).toString(16).padStart(BITS[family] / 4, "0");
  return ipaddr.fromByteArray([...Buffer.from(hex, "hex")]).toString();
}

/** The subnet of this prefix length at `index` in a range, or undefined if the range has too few. */
export function nthSubnet(cidr: Cidr, prefix: number, index: number): Cidr | undefined {
  const first = cidr.first + (BigInt(index) << BigInt(BITS[cidr.family] - prefix));
  return first < endOf(cidr) ? { family: cidr.family, first, prefix } : undefined;
}

export function overlaps(a: Cidr, b: Cidr): boolean {
  return a.family === b.family && a.first < endOf(b) && b.first < endOf(a);
}

export function containsAddress(cidr: Cidr, address: string): boolean {
  if (isIP(address) !== cidr.family) return false;
  const number = toNumber(address);
  return cidr.first <= number && number < endOf(cidr);
}

function endOf({ family, first, prefix }: Cidr): bigint {
  return first + (1n << BigInt(BITS[family] - prefix));
}

function toNumber(address: string): bigint {
  return BigInt(`0x${Buffer.from(ipaddr.parse(address).toByteArray()).toString("hex")}`);
}
