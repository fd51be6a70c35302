import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";
import { type Host, hostsWith } from "./hosts.ts";

/** KubeKey's own etcd ran under systemd on the hosts of its group. Any other kind leaves that group idle. */
export function placeEtcd(hosts: readonly Host[], type: Field, usesGroup: boolean, draft: Draft): void {
  const members = hostsWith(hosts, "etcd");
  const isStacked =
    members.length === 0 || hosts.every(({ roles }) => roles.has("etcd") === roles.has("control-plane"));
  for (const { roles } of members) roles.delete("etcd");
  if (!usesGroup || hosts.length === 0) return;
  if (isStacked) draft.note(type, "meant etcd under systemd; a new cluster runs it as pods on the same hosts");
  else draft.differs(type, "asks for etcd on hosts of its own; kkctl runs it on the control planes");
}

/** `flags` has the field for each of etcd's flags. */
export function importEtcdFlags(flags: Readonly<Record<string, Field>>, draft: Draft): void {
  for (const [flag, field] of Object.entries(flags)) draft.copy(["kubernetes", "etcd", "extraArgs", flag], field);
}
