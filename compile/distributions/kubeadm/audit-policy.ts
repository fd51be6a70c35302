const WRITES = ["create", "update", "patch", "delete", "deletecollection"];

/**
 * The audit policy for a plan that gives none. It records who asked for what, and bodies only for changes of rights: any
 * other object may hold a password. The first rule that matches a request decides.
 */
export const DEFAULT_AUDIT_POLICY = {
  omitStages: ["RequestReceived"],
  rules: [
    { level: "None", nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", "/version"] },
    { level: "Metadata", resources: [{ group: "", resources: ["secrets", "serviceaccounts/token"] }] },
    { level: "Request", verbs: WRITES, resources: [{ group: "rbac.authorization.k8s.io" }] },
    // Heartbeats and the control plane's own reading would fill the log, and push out what people did.
    {
      level: "None",
      verbs: ["get", "update"],
      namespaces: ["kube-node-lease", "kube-system"],
      resources: [{ group: "coordination.k8s.io", resources: ["leases"] }],
    },
    {
      level: "None",
      verbs: ["get", "list", "watch"],
      users: ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"],
    },
    { level: "Metadata" },
  ],
};
