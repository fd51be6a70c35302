/** Names a Kubernetes object. */
export interface ObjectRef {
  readonly apiVersion: string;
  readonly kind: string;
  readonly name: string;
  /** It means nothing for a kind that has no namespace. */
  readonly namespace: string;
  /** A StatefulSet's volume claim templates. */
  readonly claims?: readonly string[];
  /** Its author asks that it outlive its add-on. */
  readonly keep?: boolean;
}

const LASTING_KINDS = ["CustomResourceDefinition", "Namespace", "PersistentVolume", "PersistentVolumeClaim"];

/** Deleting one of these loses data, so only `--purge` does. */
export function isLasting({ kind, keep }: Pick<ObjectRef, "kind" | "keep">): boolean {
  return keep === true || LASTING_KINDS.includes(kind);
}
