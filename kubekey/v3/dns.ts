import { importNodeCache, importPodHosts } from "../cluster-services.ts";
import type { Draft } from "../draft.ts";
import type { Field } from "../field.ts";

export function importDns(spec: Field, draft: Draft): void {
  const [dns, cache] = [spec.get("dns"), spec.get("kubernetes.nodelocaldns")];
  const [hosts, coredns, local] = [dns.get("dnsEtcHosts"), dns.get("coredns"), dns.get("nodelocaldns")];
  if (draft.get("kubernetes.distribution") === "k3s") {
    const given = [hosts, coredns, local, cache].filter((field) => field.given);
    for (const field of given)
      draft.warn(field, "is left out, as k3s keeps its own DNS, which it did under KubeKey too");
    return;
  }
  if (importNodeCache(cache, cache.flag(), draft)) importZones(local.get("externalZones"), draft);
  else if (local.given) draft.note(local, "has no effect, as there is no DNS cache");
  importPodHosts(hosts, draft);
  importZones(coredns.get("externalZones"), draft);
  for (const item of coredns.get("upstreamDNSServers").items()) {
    if (item.text() === "/etc/resolv.conf") draft.warn(item, "is used only if no other server is listed");
    else draft.add("kubernetes.dns.upstreams", item.text(), item);
  }
  for (const field of [coredns.get("additionalConfigs"), coredns.get("rewriteBlock")]) {
    const lines = [draft.get("kubernetes.dns.extraConfig") ?? [], field.text() ?? []].flat();
    if (field.given) draft.set("kubernetes.dns.extraConfig", lines.join("\n"), field);
  }
}

/** Imports the zones of CoreDNS or of the cache. A plan has one list for both, and the cache's come first. */
function importZones(list: Field, draft: Draft): void {
  for (const entry of list.items()) {
    const [servers, seconds] = [entry.get("nameservers").texts(), entry.get("cache").integer()];
    const rewrites = entry.get("rewrite").texts();
    const extraConfig = rewrites.map((rule) => `rewrite ${rule}`).join("\n") || undefined;
    const zone = { servers, cache: seconds && `${seconds}s`, extraConfig };
    for (const item of entry.get("zones").items()) {
      const [name = "", port = "53"] = item.text()?.split(":") ?? [];
      const place = ["kubernetes", "dns", "zones", name];
      if (port !== "53") draft.warn(item, `is left out; pods ask on port 53, so it never answered them on ${port}`);
      else if (name === ".") draft.differs(item, "is every name; give its servers as kubernetes.dns.upstreams");
      else if (draft.get(place) === undefined) draft.set(place, structuredClone(zone), item);
      else if (JSON.stringify(draft.get(place)) !== JSON.stringify(zone)) {
        draft.warn(item, "is listed twice; the entry that pods reached first is kept");
      }
    }
    if (!entry.get("zones").given) draft.warn(entry, "names no zone, so it is left out");
  }
}
