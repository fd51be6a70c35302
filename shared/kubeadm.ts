import { ETCD_FOLDER } from "./product.ts";

export const KUBELET_UNIT = "kubelet.service";
export const KUBERNETES_FOLDER = "/etc/kubernetes";
const MANIFESTS = `${KUBERNETES_FOLDER}/manifests`;
export const PKI = `${KUBERNETES_FOLDER}/pki`;
export const CA_CERTIFICATE = `${PKI}/ca.crt`;
export const ADMIN_KUBECONFIG = `${KUBERNETES_FOLDER}/admin.conf`;
export const KUBELET_KUBECONFIG = `${KUBERNETES_FOLDER}/kubelet.conf`;

/** What kkctl notes about the cluster on a node. It goes when the node is reset. */
export const RECORDS = `${KUBERNETES_FOLDER}/kkctl`;

/** The configuration that kubeadm was last given, without its secrets. */
export const KUBEADM_CONFIG = `${RECORDS}/kubeadm.yaml`;

/** In the order in which they depend on each other. */
export const COMPONENTS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] as const;
export type Component = (typeof COMPONENTS)[number];

export function manifestOf(component: Component): string {
  return `${MANIFESTS}/${component}.yaml`;
}

/** Written once this node has become a full member of an etcd that runs apart. */
export const ETCD_JOINED = `${ETCD_FOLDER}/joined`;
