import { ENCRYPTION_CONFIG } from "../encryption.ts";
import { PKI, RECORDS } from "../kubeadm.ts";

/** The files under /etc/kubernetes/pki from which kubeadm makes all the others. */
export const CA_FILES = [
  ...["ca", "front-proxy-ca", "etcd/ca"].flatMap((name) => [`${name}.crt`, `${name}.key`]),
  ...["sa.key", "sa.pub"],
];

/** All that a backup takes from that folder. A cluster that does not encrypt its Secrets lacks the last. */
export const BACKED_UP_FILES = [...CA_FILES, ENCRYPTION_CONFIG.slice(`${PKI}/`.length)];

/** What the timer of a control plane makes its backups from. */
export const BACKUP_SETTINGS = "/etc/kkctl/backup.json";
export const SEALED_PLAN = "/etc/kkctl/backup-plan";
/** What a node knows of the backups that have left it. It goes with the cluster at a reset. */
export const BACKUP_RECORD = `${RECORDS}/backups.json`;

/** The backup that `kkctl backup --out` fetches, in the folder of the snapshots. */
export const BACKUP_COPY = "cluster.backup";

const OBJECT = /(\d{8}T\d{6}Z)-(.+)\.backup$/;

/** The key of a backup in a bucket. `origin` tells one node's backups of one cluster from all others. */
export function objectKey(prefix: string, taken: Date, origin: string): string {
  return `${prefix}${taken.toISOString().replace(/[-:]|\.\d+/g, "")}-${origin}.backup`;
}

/** Picks the backups among a folder's keys, newest first, and with `origin` only those. */
export function backupsAmong(keys: readonly string[], origin?: string): string[] {
  const found = keys.flatMap((key) => {
    const [, time = "", from] = OBJECT.exec(key) ?? [];
    return from && from === (origin ?? from) ? [{ key, time }] : [];
  });
  return found.sort((a, b) => b.time.localeCompare(a.time)).map(({ key }) => key);
}
