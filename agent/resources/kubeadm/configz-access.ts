import type { KubeApi } from "../../kubernetes/api.ts";

const NAME = "kkctl:kubelet-configz";
const GROUP = "rbac.authorization.k8s.io";
const ROLE = `/apis/${GROUP}/v1/clusterroles/${NAME}`;
const BINDING = `/apis/${GROUP}/v1/clusterrolebindings/${NAME}`;

/** Lets nodes read /configz of kubelets, and nothing else of them. kubeadm shows nodes the same settings in a ConfigMap. */
export async function grantConfigz(api: KubeApi): Promise<void> {
  const header = { apiVersion: `${GROUP}/v1`, metadata: { name: NAME } };
  const rules = [{ apiGroups: [""], resources: ["nodes/configz"], verbs: ["get"] }];
  const roleRef = { apiGroup: GROUP, kind: "ClusterRole", name: NAME };
  const subjects = [{ apiGroup: GROUP, kind: "Group", name: "system:nodes" }];
  await api.apply(ROLE, JSON.stringify({ ...header, kind: "ClusterRole", rules }));
  await api.apply(BINDING, JSON.stringify({ ...header, kind: "ClusterRoleBinding", roleRef, subjects }));
}

export async function isConfigzGranted(api: KubeApi): Promise<boolean> {
  return (await Promise.all([api.get(ROLE), api.get(BINDING)])).every(Boolean);
}
