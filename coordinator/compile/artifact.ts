/** A file that its makers publish, with a checksum. */
export interface Artifact {
  /** The publisher's host and path, such as `dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubeadm`. */
  readonly key: string;
  /** The same for the file with its SHA-256: a bare digest, or lines of digest and file name. */
  readonly checksumKey: string;
}
