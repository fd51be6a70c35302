import { InvalidValue } from "../values/invalid-value.ts";
import { annotating, documentsIn, edited } from "./documents.ts";
import { isLasting, type ObjectRef } from "./reference.ts";

/** One Kubernetes object of a manifest. */
export interface ManifestObject {
  readonly ref: ObjectRef;
  /** Its YAML, as it was written. */
  readonly text: string;
}

interface Fields {
  readonly apiVersion?: unknown;
  readonly kind?: unknown;
  readonly metadata?: { name?: unknown; namespace?: unknown; annotations?: Record<string, unknown> | null };
  readonly items?: unknown;
  readonly spec?: { volumeClaimTemplates?: { metadata?: { name?: string } }[] | null };
}

const POLICY = "helm.sh/resource-policy";

/** The objects of a manifest. It throws InvalidValue for what is not YAML, or not a named object. */
export function objectsIn(text: string, namespace: string): ManifestObject[] {
  return documentsIn(text).flatMap((document) => {
    const [start, end] = document.contents?.range ?? [0, 0];
    const lineStart = text.lastIndexOf("\n", start) + 1;
    const where = (): string => `the object at line ${text.slice(0, start).split("\n").length}`;
    return unpack(document.toJS({ maxAliasCount: 1000 }), text.slice(lineStart, end), namespace, where);
  });
}

/** Marks CRDs, volumes and namespaces so that Helm does not delete them. */
export function withKeepPolicy(text: string): string {
  const lasting = documentsIn(text).filter((document) => isLasting({ kind: String(document.get("kind")) }));
  return edited(
    text,
    lasting.flatMap((document) => annotating(text, document, ["metadata"], POLICY, "keep")),
  );
}

function unpack(fields: Fields | null, text: string, namespace: string, where: () => string): ManifestObject[] {
  const { apiVersion, kind, metadata, items, spec } = fields ?? {};
  if (typeof kind === "string" && kind.endsWith("List") && items !== undefined) {
    return Array.isArray(items) ? items.flatMap((item) => unpack(item, JSON.stringify(item), namespace, where)) : [];
  }
  if (typeof apiVersion !== "string" || typeof kind !== "string" || !metadata?.name) {
    throw new InvalidValue(`${where()} lacks apiVersion, kind or metadata.name`, "Give every object all three.");
  }
  const claims =
    kind === "StatefulSet" ? spec?.volumeClaimTemplates?.flatMap((claim) => claim.metadata?.name ?? []) : [];
  const ref = {
    apiVersion,
    kind,
    name: String(metadata.name),
    namespace: String(metadata.namespace || namespace),
    ...(claims?.length ? { claims } : {}),
    ...(metadata.annotations?.[POLICY] === "keep" ? { keep: true } : {}),
  };
  return [{ ref, text }];
}
