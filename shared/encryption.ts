import { PKI } from "./kubeadm.ts";

/** The one file that has the keys for Secrets at rest. It lies beside the CAs on each control plane. */
export const ENCRYPTION_CONFIG = `${PKI}/kkctl-encryption.yaml`;

/** The remedy for a key file that is lost. */
export const PUT_KEYS_BACK = "Put the file back, as `kkctl restore BACKUP --print-keys` prints it.";

/** The API server's flag that names that file. */
export const ENCRYPTION_FLAG = "encryption-provider-config";

/** A key's name: when it was made, in UTC, and a random end. So names sort by age. */
export const KEY_NAME = /key-\d{14}-[0-9a-f]{8}/;

/** What a value in etcd starts with if it is encrypted with this key. */
export function storedPrefix(key: string): string {
  return `k8s:enc:secretbox:v1:${key}:`;
}

/** The newest of these keys' names, or nothing if there is none. */
export function newestKey(names: Iterable<string>): string | undefined {
  return [...names].sort().at(-1);
}
