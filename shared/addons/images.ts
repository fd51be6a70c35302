import { type Document, isPair, isScalar, type Scalar, visit } from "yaml";
import { formatImageRef, type ImageRef, parseImageRef } from "../registry/reference.ts";
import { InvalidValue } from "../values/invalid-value.ts";
import { documentsIn, type Edit, edited, mapAt } from "./documents.ts";

export interface FoundImage {
  readonly source: ImageRef;
  /** The object that names it, such as `Job/migrate`. */
  readonly object: string;
  /** Whether it is in a Helm hook, which Helm 3 does not pass through a post-renderer. */
  readonly hook: boolean;
}

interface Mention {
  readonly node: Scalar;
  /** A flag before the name, such as `--image=`. */
  readonly prefix: string;
  readonly source: ImageRef;
  /** Whether something runs it, as opposed to text that only looks like an image's name. */
  readonly runs: boolean;
}

const CONTAINER_LISTS = ["containers", "initContainers", "ephemeralContainers"];
const HOLDS_DATA = ["ConfigMap", "Secret", "CustomResourceDefinition"];
// Outside a container, only a name with a path and a tag or digest is taken for an image.
const FULL_NAME = /^(--?[\w-]+=)?([\w.:[\]-]+\/[\w./-]+[:@][\w.:@-]+)$/;

/** The images of containers at any depth, and full names in other `image` fields, as custom resources have. */
export function imagesOf(document: Document): FoundImage[] {
  const hook = isHook(document);
  return mentionsIn(document)
    .filter(({ runs }) => runs)
    .map(({ source }) => ({ source, object: objectName(document), hook }));
}

/** Renames images, also where a variable or flag has a full name. All else stays as it is, to the byte. */
export function withImagesRenamed(text: string, names: Readonly<Record<string, string>>): string {
  const final = new Set(Object.values(names));
  const edits = documentsIn(text).flatMap((document) =>
    mentionsIn(document).flatMap(({ node, prefix, source, runs }): Edit[] => {
      const written = formatImageRef(source);
      if (final.has(written)) return [];
      const name = names[written];
      // Rendering shows neither a test nor a hook that only an upgrade has.
      if (name === undefined && runs && !isHook(document)) {
        const message = `${objectName(document)} uses ${written}, which rendering without the cluster did not show`;
        throw new InvalidValue(message, "List it under the add-on's `images`.");
      }
      const [start = 0, end = 0] = node.range ?? [];
      // A block scalar's range takes in its line end.
      const lineEnd = text[end - 1] === "\n" ? "\n" : "";
      return name === undefined ? [] : [{ start, end, text: JSON.stringify(prefix + name) + lineEnd }];
    }),
  );
  return edited(text, edits);
}

function isHook(document: Document): boolean {
  return mapAt(document, "metadata", "annotations")?.has("helm.sh/hook") ?? false;
}

function objectName(document: Document): string {
  return `${document.get("kind")}/${document.getIn(["metadata", "name"])}`;
}

function mentionsIn(document: Document): Mention[] {
  const holdsData = HOLDS_DATA.includes(String(document.get("kind")));
  const found: Mention[] = [];
  visit(document, {
    Scalar(role, node, ancestors): void {
      if (role === "key" || typeof node.value !== "string") return;
      const [key, above = ""] = ancestors
        .flatMap((pair) => (isPair(pair) && isScalar(pair.key) ? [String(pair.key.value)] : []))
        .reverse();
      const isField = key === "image" && role === "value" && !holdsData && above !== "annotations";
      const inContainer = isField && CONTAINER_LISTS.includes(above);
      const [, prefix = "", name] = inContainer ? ["", "", node.value] : (FULL_NAME.exec(node.value.trim()) ?? []);
      const source = name === undefined ? undefined : imageOf(name);
      if (source) found.push({ node, prefix, source, runs: isField });
    },
  });
  return found;
}

function imageOf(name: string): ImageRef | undefined {
  // Injecting webhooks, such as Istio's, put the real image in place of `auto`.
  if (name === "auto") return undefined;
  try {
    return parseImageRef(name);
  } catch (caught) {
    if (caught instanceof InvalidValue) return undefined;
    throw caught;
  }
}
