// Rules as sets of traffic. firewalld merges port ranges that touch, and splits one when a part of it is removed, so a
// rule need not be listed in the words that added it.
import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import type { FirewalldRule } from "../../../shared/firewall.ts";
import { type Cidr, networkOf, overlaps } from "../../../shared/values/cidr.ts";
import { describeRule, type Rule } from "./tools.ts";

interface PortRange {
  readonly first: number;
  readonly last: number;
  /** Gives the same rule for other ports. */
  readonly over: (first: number, last: number) => Rule;
}

/** Gives the parts of `rules` that `others` do not cover. */
export function outside(rules: readonly Rule[], others: readonly Rule[]): Rule[] {
  const excluded = new Set(others.map(describeRule));
  const rest = rules.filter((rule) => !excluded.has(describeRule(rule)));
  return others
    .flatMap((other) => portsOf(other) ?? [])
    .reduce((left, taken) => left.flatMap((rule) => withoutPorts(rule, taken)), rest);
}

/** Gives the parts of `rules` that `others` cover. firewalld removes a range only if one listed range holds it all. */
export function among(rules: readonly Rule[], others: readonly Rule[]): Rule[] {
  return outside(rules, outside(rules, others));
}

/** Finds the sources of firewalld's other zones that share an address with one that is to be trusted. */
export function contestingSources(wanted: readonly Rule[], present: readonly Rule[]): FirewalldRule[] {
  const trusted = sourcesIn(wanted).flatMap(({ value }) => rangeOf(value) ?? []);
  return sourcesIn(present).filter(({ zone, value }) => {
    const range = zone === "trusted" ? undefined : rangeOf(value);
    return range && trusted.some((other) => overlaps(range, other));
  });
}

function withoutPorts(rule: Rule, taken: PortRange): Rule[] {
  const own = portsOf(rule);
  if (!own || own.last < taken.first || own.first > taken.last) return [rule];
  if (describeRule(own.over(0, 0)) !== describeRule(taken.over(0, 0))) return [rule];
  return [
    ...(own.first < taken.first ? [own.over(own.first, taken.first - 1)] : []),
    ...(own.last > taken.last ? [own.over(taken.last + 1, own.last)] : []),
  ];
}

function portsOf(rule: Rule): PortRange | undefined {
  if (rule.tool !== "firewalld" || rule.kind !== "port") return undefined;
  const [, first, last = first, protocol] = /^(\d+)(?:-(\d+))?\/(\w+)$/.exec(rule.value) ?? [];
  if (!protocol) return undefined;
  return {
    first: Number(first),
    last: Number(last),
    over: (from, to) => ({ ...rule, value: `${from === to ? from : `${from}-${to}`}/${protocol}` }),
  };
}

function sourcesIn(rules: readonly Rule[]): FirewalldRule[] {
  return rules.filter((rule) => rule.tool === "firewalld").filter(({ kind }) => kind === "source");
}

/** A source may also be a MAC address or an ipset, whose addresses the listing does not tell. */
function rangeOf(source: string): Cidr | undefined {
  const [address = "", mask = isIP(address) === 4 ? "32" : "128"] = source.split("/");
  const prefix = isIP(mask) ? ipaddr.parse(mask).prefixLengthFromSubnetMask() : mask;
  return isIP(address) && prefix !== null ? networkOf(`${address}/${prefix}`) : undefined;
}
