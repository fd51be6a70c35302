import {
  CONTROL_PLANE_TOLERATIONS,
  DEFAULT_CLASS_ANNOTATION,
  OWN_CLASS_LABEL,
} from "../../../../shared/addons/storage.ts";
import type { PlannedAddon } from "../../../core/addon.ts";

const RBAC = "rbac.authorization.k8s.io";
const READ = ["get", "list", "watch"];

/** A program that makes a class's volumes, with what sets it apart from others. */
export interface Provisioner {
  readonly container: object;
  readonly volumes?: readonly object[];
  /** Whether it does its work on a node by starting a pod there. */
  readonly startsPods?: boolean;
}

export function storageClassObject(
  { name, provisioner, isDefault }: NonNullable<PlannedAddon["storageClass"]>,
  annotations: Readonly<Record<string, string>>,
  fields: object,
): object {
  return {
    apiVersion: "storage.k8s.io/v1",
    kind: "StorageClass",
    metadata: {
      name,
      labels: { [OWN_CLASS_LABEL]: "true" },
      annotations: { [DEFAULT_CLASS_ANNOTATION]: String(isDefault), ...annotations },
    },
    provisioner,
    reclaimPolicy: "Delete",
    ...fields,
  };
}

/** A provisioner's Deployment in kube-system, with its account and the rights that Kubernetes' library for them uses. */
export function provisionerObjects(name: string, { container, volumes, startsPods }: Provisioner): object[] {
  const labels = { "app.kubernetes.io/name": name };
  const pod = {
    serviceAccountName: name,
    // It needs none of the cluster's names, and so does not keep a DNS cache in use.
    dnsPolicy: "Default",
    nodeSelector: { "kubernetes.io/os": "linux" },
    tolerations: CONTROL_PLANE_TOLERATIONS,
    containers: [{ name: "provisioner", resources: { requests: { cpu: "10m", memory: "32Mi" } }, ...container }],
    volumes,
  };
  return [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { name } },
    ...grant("ClusterRole", name, [
      rule("", ["nodes"], READ),
      rule("", ["persistentvolumes"], [...READ, "create", "update", "patch", "delete"]),
      rule("", ["persistentvolumeclaims"], [...READ, "update"]),
      rule("", ["events"], ["create", "update", "patch"]),
      rule("storage.k8s.io", ["storageclasses"], READ),
    ]),
    ...grant("Role", name, [
      // Older releases elect their leader through an Endpoints object.
      rule("", ["endpoints"], ["get", "create", "update"]),
      rule("coordination.k8s.io", ["leases"], ["get", "create", "update"]),
      ...(startsPods ? [rule("", ["pods"], ["get", "create", "delete"])] : []),
    ]),
    {
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata: { name, labels },
      spec: { replicas: 1, selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } },
    },
  ];
}

export function environment(variables: Readonly<Record<string, string>>): object[] {
  // Kubernetes would expand `$(NAME)`.
  return Object.entries(variables).map(([name, value]) => ({ name, value: value.replaceAll("$", "$$$$") }));
}

function rule(group: string, resources: readonly string[], verbs: readonly string[]): object {
  return { apiGroups: [group], resources, verbs };
}

function grant(kind: "Role" | "ClusterRole", name: string, rules: readonly object[]): object[] {
  const header = { apiVersion: `${RBAC}/v1`, metadata: { name } };
  const subjects = [{ kind: "ServiceAccount", name, namespace: "kube-system" }];
  return [
    { ...header, kind, rules },
    { ...header, kind: `${kind}Binding`, roleRef: { apiGroup: RBAC, kind, name }, subjects },
  ];
}
