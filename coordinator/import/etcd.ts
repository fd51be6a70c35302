import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";
import { type Host, hostsWith } from "./hosts.ts";

/**
 * KubeKey's own etcd ran under systemd on the hosts of its group. Any other kind leaves that group idle.
 * Says whether etcd keeps hosts of its own.
 */
export function placeEtcd(hosts: readonly Host[], type: Field, usesGroup: boolean, draft: Draft): boolean {
  const members = hostsWith(hosts, "etcd");
  const isStacked =
    members.length === 0 || hosts.every(({ roles }) => roles.has("etcd") === roles.has("control-plane"));
  const isK3s = draft.get("kubernetes.distribution") === "k3s";
  if (usesGroup && !isStacked && !isK3s) return true;
  for (const { roles } of members) roles.delete("etcd");
  if (!usesGroup || hosts.length === 0) return false;
  if (isStacked) draft.note(type, "meant etcd under systemd; a new cluster runs it as part of each control plane");
  else draft.differs(type, "asks for etcd on hosts of its own; k3s runs it on its servers");
  return false;
}

/** `flags` has the field for each of etcd's flags. */
export function importEtcdFlags(flags: Readonly<Record<string, Field>>, draft: Draft): void {
  for (const [flag, field] of Object.entries(flags)) draft.copy(["kubernetes", "etcd", "extraArgs", flag], field);
}
