import { posix } from "node:path";
import { chartPluginOf, pluginManifestOf } from "../compile/addons/networks/published.ts";
import { imageUses } from "../compile/images/planned.ts";
import { nameImage, pushTarget } from "../plan/model/image-names.ts";
import { isRecord } from "../plan/read/schema-form.ts";
import type { Spec } from "../plan/schema/document.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../shared/registry/reference.ts";
import { formatHostPort } from "../shared/values/host.ts";
import { formatVersion, parseVersion } from "../shared/values/version.ts";
import type { Converted, Draft, FilledRegistry, Note } from "./draft.ts";
import { imageSettingsOf } from "./image-settings.ts";

/** Nobody can add to KubeKey's public registry, so only what it has is renamed to it. */
export function limitToPublicRegistry(draft: Draft): void {
  const { filled } = draft;
  const spec = filled?.isPublic ? imageSettingsOf(draft.spec) : undefined;
  if (!filled || !spec) return;
  const rules = imageUses(spec)
    .filter(({ field }) => field[1] !== "network")
    .map(({ source, ref }) => [repositoryOf(source), ref.repository]);
  const plugin = chartPluginOf(spec.kubernetes);
  // Whole folders, as the plugin's values may turn on more of its images.
  const folders = (lacksPlugin(spec, filled) ? [] : pluginImages(spec, plugin?.version)).map((source) =>
    [repositoryOf(source), nameImage(source, spec.images).repository].map(posix.dirname),
  );
  const rewrite = Object.fromEntries([...rules, ...folders]);
  draft.set("images", { registry: draft.get("images.registry"), readOnly: true, rewrite }, filled.from);
}

/** Names the images that kkctl will ask a filled registry for, and that KubeKey did not put there. */
export function lackingImages({ document }: Converted, filled: FilledRegistry | undefined): Note[] {
  const written = isRecord(document) && isRecord(document.spec) ? document.spec : {};
  const spec = filled && imageSettingsOf(written);
  if (!filled || !spec?.images.registry) return [];
  const lacking = lacksPlugin(spec, filled) ? pluginImages(spec) : [];
  const names = lacking.map((source) => formatImageRef(nameImage(source, spec.images))).join(", ");
  const lacks = `lacks the ${spec.kubernetes?.network.plugin} that kkctl installs on a new cluster`;
  const hasAddons = Array.isArray(written.addons) && written.addons.length > 0;
  const texts = pushTarget(spec.images)
    ? [
        names && `${lacks}; \`kkctl images copy FILE\` adds ${names}`,
        hasAddons &&
          "also gets the images of add-ons, which KubeKey did not rename; `kkctl images copy FILE` adds them",
      ]
    : [names && `${lacks}, so these come from their publishers, or from \`mirrors\` or a bundle: ${names}`];
  return texts.flatMap((text) => (text ? [{ kind: "note", source: filled.from.source, text }] : []));
}

function lacksPlugin({ kubernetes }: Spec, { charts, manifests }: FilledRegistry): boolean {
  const held = kubernetes && (pluginManifestOf(kubernetes) ? manifests : charts)?.[kubernetes.network.plugin];
  return held === undefined || held !== kubernetes?.network.version;
}

/** Empty for a version whose images only its chart or manifest can tell. */
function pluginImages({ kubernetes }: Spec, version = kubernetes?.network.version): ImageRef[] {
  const manifest = pluginManifestOf(kubernetes);
  if (kubernetes && manifest && version) {
    return manifest.images(formatVersion(parseVersion(version)), kubernetes.network)?.map(parseImageRef) ?? [];
  }
  const plugin = chartPluginOf(kubernetes);
  if (!kubernetes || !plugin) return [];
  const tag = formatVersion(parseVersion(version ?? plugin.version));
  const rendered = plugin.renderedImages[tag];
  return rendered
    ? [...rendered, ...(plugin.startedImages?.(tag, kubernetes.network.values) ?? [])].map(parseImageRef)
    : [];
}

function repositoryOf({ registry, repository }: ImageRef): string {
  return `${formatHostPort(registry)}/${repository}`;
}
