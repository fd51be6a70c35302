import { z } from "zod";
import { dnsSettings } from "../plan/schema/dns.ts";
import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";

export const NODE_CACHE_IMAGE = "registry.k8s.io/dns/k8s-dns-node-cache";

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

/** Gives the local storage class the provisioner's release that a filled registry has. */
export function pinLocalStorage(provisioner: string, helper: string, from: Field, draft: Draft): void {
  if (draft.get("kubernetes.storage.local") === undefined) return;
  draft.set("kubernetes.storage.local.image", `docker.io/openebs/provisioner-localpv:${provisioner}`, from);
  draft.set("kubernetes.storage.local.helperImage", `docker.io/openebs/linux-utils:${helper}`, from);
}

export function importAudit(field: Field, draft: Draft): void {
  if (!field.flag() || !draft.assume("kubernetes.audit", { enabled: true }, field)) return;
  draft.warn(field, "gives kkctl's audit policy and log, and none of KubeKey's webhook; see kubernetes.audit");
}
