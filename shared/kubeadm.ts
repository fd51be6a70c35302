import { ETCD_FOLDER } from "./product.ts";

export const KUBELET_UNIT = "kubelet.service";
export const KUBERNETES_FOLDER = "/etc/kubernetes";
const MANIFESTS = `${KUBERNETES_FOLDER}/manifests`;
export const PKI = `${KUBERNETES_FOLDER}/pki`;
export const CA_CERTIFICATE = `${PKI}/ca.crt`;
export const ADMIN_KUBECONFIG = `${KUBERNETES_FOLDER}/admin.conf`;
export const KUBELET_KUBECONFIG = `${KUBERNETES_FOLDER}/kubelet.conf`;

export const PROGRAM_FOLDER = "/usr/local/bin";

export const KUBELET_FOLDER = "/var/lib/kubelet";
/** What the kubelet makes in its data folder. */
export const KUBELET_ENTRIES = [
  ...["pods", "plugins", "plugins_registry", "pod-resources", "checkpoints", "image_manager"],
  ...["cpu_manager", "memory_manager", "dra_manager", "allocated_pods", "actuated_pods"].map((name) => `${name}_state`),
  ...["pod_status_manager_state", "graceful_node_shutdown_state", "dra_health_state"],
];

/** What kkctl notes about the cluster on a node. It goes when the node is reset. */
export const RECORDS = `${KUBERNETES_FOLDER}/kkctl`;

/** The file that tells an adopted node from one that is about to be. It goes when kkctl lets go of the node. */
export const ADOPTED_MARKER = `${RECORDS}/adopted`;

/** The configuration that kubeadm was last given, without its secrets. */
export const KUBEADM_CONFIG = `${RECORDS}/kubeadm.yaml`;

/** The static pods of a control plane, in the order in which they depend on each other. */
export const COMPONENTS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] as const;
export type Component = (typeof COMPONENTS)[number];

/** The file that is written once this node has become a full member of an etcd that runs apart. */
export const ETCD_JOINED = `${ETCD_FOLDER}/joined`;

/** kubeadm's checks of whether it could migrate the Corefile in an upgrade. */
export const COREFILE_CHECKS = ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"];

/** The flag that has kubeadm ignore these checks. It refuses `all` beside any other. */
export function ignoreFlag(checks: readonly string[]): string {
  return `--ignore-preflight-errors=${checks.find((check) => check.toLowerCase() === "all") ?? checks.join(",")}`;
}

export function manifestOf(component: Component): string {
  return `${MANIFESTS}/${component}.yaml`;
}
