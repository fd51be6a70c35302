import { importFlags } from "../cluster-settings.ts";
import type { Draft } from "../draft.ts";
import { importEtcdFlags, placeEtcd } from "../etcd.ts";
import type { Field } from "../field.ts";
import type { Host } from "../hosts.ts";

export function importEtcd(spec: Field, hosts: readonly Host[], draft: Draft): void {
  const etcd = spec.get("etcd");
  const type = etcd.get("type");
  const kind = type.text()?.toLowerCase() ?? "kubekey";
  placeEtcd(hosts, type, kind === "kubekey", draft);
  if (kind === "external") draft.differs(type, "asks for an external etcd; kkctl runs etcd on the control planes");
  else if (!["kubekey", "kubeadm"].includes(kind))
    type.refuse(`"${kind}" is not a type of etcd`, "Use kubekey, kubeadm or external.");
  draft.copy("kubernetes.etcd.dataDir", etcd.get("dataDir"));
  importEtcdFlags(
    {
      "heartbeat-interval": etcd.get("heartbeatInterval"),
      "election-timeout": etcd.get("electionTimeout"),
      "snapshot-count": etcd.get("snapshotCount"),
      "auto-compaction-retention": etcd.get("autoCompactionRetention"),
      metrics: etcd.get("metrics"),
      "quota-backend-bytes": etcd.get("quotaBackendBytes"),
      "max-request-bytes": etcd.get("maxRequestBytes"),
      "max-snapshots": etcd.get("maxSnapshots"),
      "max-wals": etcd.get("maxWals"),
      "log-level": etcd.get("logLevel"),
    },
    draft,
  );
  importFlags("etcd", etcd.get("extraArgs"), draft);
}
