/** Names a Kubernetes object. */
export interface ObjectRef {
  readonly apiVersion: string;
  readonly kind: string;
  readonly name: string;
  /** Its namespace, which is ignored for a kind that has none. */
  readonly namespace: string;
  /** A StatefulSet's volume claim templates. */
  readonly claims?: readonly string[];
  /** Its author asks that it outlive its add-on. */
  readonly keep?: boolean;
}

const LASTING_KINDS = ["CustomResourceDefinition", "Namespace", "PersistentVolume", "PersistentVolumeClaim"];

/** Whether an object outlives its add-on. Deleting such an object loses data, so only `--purge` does. */
export function isLasting({ kind, keep }: Pick<ObjectRef, "kind" | "keep">): boolean {
  return keep === true || LASTING_KINDS.includes(kind);
}
