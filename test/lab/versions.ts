/** The true versions of what the lab takes from sources that keep them. `runtimeVersions` has those that move. */
export const VERSIONS = {
  kubernetes: "v1.34.3",
  previousKubernetes: "v1.33.4",
  /** The last series whose kubelet has a shim for Docker. */
  shimKubernetes: "v1.23.6",
  helm: "v4.2.0",
  oldHelm: "v3.19.0",
  etcd: "v3.5.16",
  coredns: "v1.8.4",
} as const;

/** "v1.2.3" and "1.2.3" both give "1.2.3". */
export const bare = (version: string): string => version.replace(/^v/, "");

export const ETCD_TAG = `${bare(VERSIONS.etcd)}-0`;

/** Where kkctl, its coordinator and the lab's services are, as hosts see it. */
export const OPERATOR_ADDRESS = "10.99.0.1";

/** Releases whose kubeadm the tests compare with. */
export const KUBEADM_VERSIONS = ["v1.22.4", "v1.23.6", "v1.24.3", "v1.25.3", "v1.30.3", "v1.32.3", "v1.34.3"];
