import { isIP, isIPv4 } from "node:net";
import * as z from "zod";
import { parseImageRef } from "../../shared/registry/reference.ts";
import { type HostPort, isDnsName, parseHostPort, parseIp } from "../../shared/values/host.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { duration, parsed } from "./fields.ts";

/** A line of a hosts file. */
export interface HostEntry {
  readonly address: string;
  readonly names: readonly string[];
}

const server = parsed((text): HostPort => {
  const found = parseHostPort(text);
  if (isIP(found.host)) return found;
  throw new InvalidValue(`"${text}" is not a DNS server's address`, "Write one such as 10.0.0.53 or 10.0.0.53:5353.");
});

const cacheAddress = parsed((text) => {
  if (isIPv4(text) && text.startsWith("169.254.")) return text;
  throw new InvalidValue(`"${text}" is not a link-local IPv4 address`, "Choose one in 169.254.0.0/16.");
});

const nodeLocal = z.strictObject({
  address: cacheAddress.prefault("169.254.25.10").describe("Where the cache listens, on every node."),
  image: parsed(parseImageRef).prefault("registry.k8s.io/dns/k8s-dns-node-cache:1.26.4"),
});

const extraConfig = z.string().min(1).optional();

const zone = z.strictObject({
  servers: z.array(server).min(1).max(15),
  cache: duration.prefault("30s").describe("The longest time for which CoreDNS keeps an answer."),
  extraConfig: extraConfig.describe("Further lines of the zone's block in the Corefile, such as `rewrite` rules."),
});

/** The fields of `kubernetes.dns` that say what is resolved, and by whom. */
export const dnsSettings = {
  nodeLocal: z
    .union([z.boolean().transform((isOn) => (isOn ? nodeLocal.parse({}) : undefined)), nodeLocal])
    .optional()
    .describe("Runs a DNS cache on each node, which pods ask first."),
  hosts: z
    .array(parsed(parseHostEntry))
    .default([])
    .describe("Lines of a hosts file for pods, each an address and its names."),
  zones: z
    .record(
      z.string(),
      z.union([zone.shape.servers.transform((servers): z.output<typeof zone> => ({ servers, cache: 30 })), zone]),
    )
    .default({})
    .describe("Domains that have DNS servers of their own, each with those servers."),
  upstreams: z
    .array(server)
    .max(15)
    .default([])
    .describe("The servers for all other names. The default is those of the node that CoreDNS runs on."),
  extraConfig: extraConfig.describe("Further lines of the main block in the Corefile, such as `rewrite` rules."),
};

/** A name in lower case and without a final dot, or undefined if the text is no name. */
export function domainOf(text: string): string | undefined {
  const name = text.toLowerCase().replace(/\.$/, "");
  // Hosts files and private zones do have names with underscores, and resolvers take them.
  return isDnsName(name.replaceAll("_", "x")) && !isIP(name) ? name : undefined;
}

function parseHostEntry(line: string): HostEntry {
  const remedy = 'Write each line as an item of its own, such as "10.0.0.40 db.example.com".';
  const [address = "", ...given] = line.replace(/#.*/, "").trim().split(/\s+/);
  if (!isIP(address) || given.length === 0 || line.trim().includes("\n")) {
    throw new InvalidValue(`${JSON.stringify(line)} is not one address followed by names`, remedy);
  }
  const names = given.map((text) => {
    const name = domainOf(text);
    if (name !== undefined) return name;
    const isPattern = text.includes("*");
    throw new InvalidValue(`"${text}" is not a host name`, isPattern ? "List each name: `*` matches nothing." : remedy);
  });
  return { address: parseIp(address), names };
}
