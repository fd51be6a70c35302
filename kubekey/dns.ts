import * as z from "zod";
import type { Draft } from "../conversion/draft.ts";
import type { Field } from "../conversion/field.ts";
import { dnsSettings } from "../plan/schema/dns.ts";

export const NODE_CACHE_IMAGE = "registry.k8s.io/dns/k8s-dns-node-cache";
/** In place of a server's address, this stands for the servers of the node. */
export const NODE_RESOLVERS = "/etc/resolv.conf";

/** A domain's own servers, as a plan has them. */
interface Zone {
  readonly servers: readonly string[];
  readonly cache?: string;
  readonly extraConfig?: string;
}

/** Turns on the DNS cache, which every format has by default. Call this once the kubelet's settings are drafted. */
export function importNodeCache(enabled: Field, isOn: boolean | undefined, draft: Draft): boolean {
  if (isOn === false) return false;
  const ownServer = ["config.clusterDNS", "extraArgs.cluster-dns"].some(
    (key) => draft.get(`kubernetes.kubelet.${key}`) ?? draft.fromOverlay(`kubernetes.kubelet.${key}`),
  );
  if (ownServer) draft.warn(enabled, "gives no DNS cache on the nodes, as the kubelet is told which server pods ask");
  else if (isOn) draft.set("kubernetes.dns.nodeLocal", true, enabled);
  else draft.assume("kubernetes.dns.nodeLocal", true, enabled);
  return draft.get("kubernetes.dns.nodeLocal") !== undefined;
}

/** Sets a field of the DNS cache, if there is one. */
export function setNodeCache(key: "image" | "address", value: string | undefined, from: Field, draft: Draft): void {
  const cache = draft.get("kubernetes.dns.nodeLocal");
  if (cache === undefined || value === undefined) return;
  if (cache === true) draft.set("kubernetes.dns.nodeLocal", {}, from);
  draft.set(["kubernetes", "dns", "nodeLocal", key], value, from);
}

/** Imports the lines of a hosts file for pods. CoreDNS passed over a line that it could not read. */
export function importPodHosts(field: Field, draft: Draft): void {
  for (const item of field.items()) {
    for (const written of item.text()?.split("\n") ?? []) {
      const line = written.replace(/#.*/, "").trim().replace(/\s+/g, " ");
      if (z.safeParse(dnsSettings.hosts, [line]).success) draft.add("kubernetes.dns.hosts", line, item);
      else if (line !== "") draft.warn(item, `has a line that is not an address and names, and is left out: ${line}`);
    }
  }
}

/** The domain of a Corefile's `NAME:PORT`, or undefined if no pod ever asked there. */
export function domainIn(item: Field, draft: Draft): string | undefined {
  const [name = "", port = "53"] = item.text()?.split(":") ?? [];
  if (port !== "53") draft.warn(item, `is left out; pods ask on port 53, so it never answered them on ${port}`);
  return port === "53" ? name : undefined;
}

export function addZone(domain: string, zone: Zone, from: Field, draft: Draft): void {
  const place = ["kubernetes", "dns", "zones", domain];
  if (draft.get(place) === undefined) draft.set(place, structuredClone(zone), from);
  else if (JSON.stringify(draft.get(place)) !== JSON.stringify(zone))
    draft.warn(from, "is listed twice; the entry that pods reached first is kept");
}

/** Imports the servers for all other names. Those of the node are the plan's default, and cannot stand beside others. */
export function importUpstreams(servers: readonly Field[], draft: Draft): void {
  for (const item of servers) {
    if (item.text() !== NODE_RESOLVERS) draft.add("kubernetes.dns.upstreams", serverIn(item), item);
    else if (servers.length > 1) draft.warn(item, "is left out, as other servers are listed");
  }
}

export function serverIn(item: Field): string {
  return item.text()?.replace(/^dns:\/\//, "") ?? "";
}

/** Takes out CoreDNS's settings if an overlay has its whole configuration, beside which a plan cannot have them. */
export function fitToCorefile(draft: Draft): void {
  if (typeof draft.fromOverlay("kubernetes.dns.corefile") !== "string") return;
  for (const key of ["hosts", "zones", "upstreams", "extraConfig"])
    draft.withdraw(`kubernetes.dns.${key}`, "warning", "gives way to the overlay's Corefile");
}
