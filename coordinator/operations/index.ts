export { prepareApply } from "./apply.ts";
export { diffPlan } from "./diff.ts";
export { listKubeadmImages } from "./kubeadm-images.ts";
export { fetchKubeconfig } from "./kubeconfig.ts";
export { ownRegistryState, prepareRegistry } from "./own-registry.ts";
export { probeRoute } from "./proof/index.ts";
export { refusals } from "./refusals.ts";
export { prepareReset } from "./reset.ts";
