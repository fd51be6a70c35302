import { type Document, isMap, isScalar, type Pair, visit } from "yaml";
import { digestOf } from "../blobs/digest.ts";
import { annotating, documentsIn, edited, mapAt } from "./documents.ts";

const ANNOTATION = "kkctl.io/config";
const ROLLED_OUT = ["DaemonSet", "Deployment", "StatefulSet"];
/** The keys by which a pod names a ConfigMap for a volume or for its environment. */
const REFERENCES = ["configMap", "configMapRef", "configMapKeyRef"];

/**
 * Marks pod templates with a digest of those ConfigMaps in the text that they use. A changed setting then restarts the
 * pods, which may read it only as they start.
 */
export function withConfigDigests(text: string): string {
  const documents = documentsIn(text);
  const configMaps = documents.filter((document) => document.get("kind") === "ConfigMap");
  const edits = documents
    .filter((document) => ROLLED_OUT.includes(String(document.get("kind"))))
    .flatMap((workload) => {
      const names = configMapsOf(workload);
      const used = configMaps.filter((configMap) => names.has(configMap.getIn(["metadata", "name"])));
      if (used.length === 0) return [];
      const digest = digestOf(
        JSON.stringify(used.map((configMap) => [configMap.get("data"), configMap.get("binaryData")])),
      );
      return annotating(text, workload, ["spec", "template", "metadata"], ANNOTATION, JSON.stringify(digest));
    });
  return edited(text, edits);
}

function configMapsOf(workload: Document): Set<unknown> {
  const names = new Set<unknown>();
  visit(mapAt(workload, "spec", "template", "spec") ?? null, {
    Pair(_, { key, value }: Pair): void {
      if (isScalar(key) && REFERENCES.includes(String(key.value)) && isMap(value)) names.add(value.get("name"));
    },
  });
  return names;
}
