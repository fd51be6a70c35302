export { helmPath, kubeadmPath, kubernetesBinaries } from "./cache/binaries.ts";
export { natsServerPath, registryPath } from "./cache/debian.ts";
export { downloadsFolder } from "./cache/downloads.ts";
export { BUSYBOX_IMAGE, busyboxImage, kubernetesImages, pauseImage } from "./cache/images.ts";
export { runtimeVersions } from "./cache/rootfs.ts";

export { eventually } from "./eventually.ts";
export type { Host } from "./host.ts";
export { createLab, type Lab } from "./lab.ts";

export { CONTAINERD_CONFIG, type LabPlanOptions, labPlan, registryFields } from "./plan.ts";
export { createAuthority } from "./services/certificates.ts";
export { serveFolder } from "./services/files.ts";
export { type Registry, startRegistry } from "./services/registry.ts";
export { ETCD_TAG, KUBEADM_VERSIONS, OPERATOR_ADDRESS, VERSIONS } from "./versions.ts";
