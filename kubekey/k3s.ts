import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";

/** What KubeKey turned off in every k3s that it installed. */
const DISABLED = ["traefik", "servicelb", "metrics-server", "local-storage"];

/** The importers serve both distributions. This takes out what only kubeadm can follow. */
export function fitToK3s(document: Field, draft: Draft): void {
  draft.set("kubernetes.k3s.disable", [...DISABLED], document);
  draft.withdraw("containerd", "note", "has no effect, as k3s runs a containerd of its own");
  for (const place of ["kubeadm", "dns", "etcd.imageTag", "etcd.dataDir", "etcd.external"]) {
    draft.withdraw(`kubernetes.${place}`, "differs", "is left out, as kkctl cannot set it for k3s");
  }
  const balancer = draft.get("kubernetes.loadBalancer.type");
  if (balancer === "haproxy" || balancer === "kube-vip") {
    const text = "is left out; each k3s node balances over the servers by itself";
    draft.withdraw("kubernetes.loadBalancer", balancer === "haproxy" ? "note" : "differs", text);
  }
  if (draft.get("kubernetes.network.plugin") !== "flannel") return;
  for (const key of ["version", "cniVersion"]) {
    draft.withdraw(`kubernetes.network.${key}`, "note", "is left out, as k3s has a flannel of its own");
  }
}
