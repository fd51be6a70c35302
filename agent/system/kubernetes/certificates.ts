import { X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { KUBERNETES_FOLDER, PKI } from "../../../shared/kubeadm.ts";
import { ETCD_FOLDER } from "../../../shared/product.ts";
import type { ReadHost } from "../../host/host.ts";

const FOLDERS = [PKI, `${PKI}/etcd`, `${ETCD_FOLDER}/pki`, `${ETCD_FOLDER}/pki/etcd`];
const KUBECONFIGS = ["admin", "super-admin", "controller-manager", "scheduler"];
const KUBELET_CLIENT = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/** Reads when each of the cluster's certificates on this node expires, in Unix milliseconds, by path. */
export async function certificateExpiries(
  host: ReadHost,
  folders: readonly string[] = FOLDERS,
): Promise<Record<string, bigint>> {
  const listings = await Promise.all(
    folders.map(async (folder) => (await host.list(folder)).map((name) => `${folder}/${name}`)),
  );
  const paths = [
    ...listings.flat().filter((path) => path.endsWith(".crt")),
    ...KUBECONFIGS.map((name) => `${KUBERNETES_FOLDER}/${name}.conf`),
    KUBELET_CLIENT,
  ];
  const texts = await Promise.all(paths.map((path) => host.readText(path)));
  return Object.fromEntries(paths.flatMap((path, index) => (texts[index] ? [[path, expiryOf(texts[index])]] : [])));
}

/** A certificate that cannot be read is of no more use than one that expired long ago. */
function expiryOf(text: string): bigint {
  const embedded = /client-certificate-data: (\S+)/.exec(text)?.[1];
  try {
    return BigInt(Date.parse(new X509Certificate(embedded ? Buffer.from(embedded, "base64") : text).validTo));
  } catch {
    return 0n;
  }
}

/** Whether a certificate lists exactly this host name or address. */
export function coversName(certificate: X509Certificate, name: string): boolean {
  return (isIP(name) ? certificate.checkIP(name) : certificate.checkHost(name, { wildcards: false })) !== undefined;
}
