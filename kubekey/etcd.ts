import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";
import { type Host, hostsWith } from "./hosts.ts";

export const ETCD_PUBLISHER = "quay.io/coreos";

/**
 * KubeKey's own etcd ran under systemd on the hosts of its group, so its registry has no image of it.
 * Any other kind leaves that group idle.
 */
export function placeEtcd(hosts: readonly Host[], type: Field, usesGroup: boolean, draft: Draft): void {
  const members = hostsWith(hosts, "etcd");
  if (usesGroup && draft.get("kubernetes.distribution") !== "k3s") {
    draft.set("kubernetes.etcd.systemd", true, type);
    if (members.length === 0) for (const { roles } of hostsWith(hosts, "control-plane")) roles.add("etcd");
    return;
  }
  const isApart = members.length > 0 && hosts.some(({ roles }) => roles.has("etcd") !== roles.has("control-plane"));
  for (const { roles } of members) roles.delete("etcd");
  if (!usesGroup || hosts.length === 0) return;
  if (isApart) draft.differs(type, "asks for etcd on hosts of its own; k3s runs it on its servers");
  else draft.note(type, "meant etcd under systemd; k3s runs it as part of each server");
}

/** KubeKey's image of a stacked etcd is a copy of the etcd project's own, not of the one that kubeadm asks for. */
export function pinEtcdImage(release: string | undefined, from: Field, draft: Draft): void {
  const isStacked = ["systemd", "external"].every((key) => draft.get(`kubernetes.etcd.${key}`) === undefined);
  if (!isStacked || release === undefined) return;
  draft.set("kubernetes.etcd.imageSource", ETCD_PUBLISHER, from);
  draft.set("kubernetes.etcd.imageTag", release, from);
}

/** `flags` has the field for each of etcd's flags. */
export function importEtcdFlags(flags: Readonly<Record<string, Field>>, draft: Draft): void {
  for (const [flag, field] of Object.entries(flags)) draft.copy(["kubernetes", "etcd", "extraArgs", flag], field);
}
