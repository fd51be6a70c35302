import { posix } from "node:path";
import * as z from "zod";
import { isFromManifest, type PluginChart } from "../compile/addons/networks/chart.ts";
import type { PluginManifest } from "../compile/addons/networks/manifest.ts";
import { isPublished } from "../compile/addons/networks/published.ts";
import type { BoundSpec } from "../compile/core/plan.ts";
import { imageUses } from "../compile/images/planned.ts";
import { bindVariants } from "../compile/variants.ts";
import type { Converted, Draft, FilledRegistry, Note } from "../conversion/draft.ts";
import { lastSegment, nameImage, pushTarget } from "../plan/model/image-names.ts";
import { isRecord } from "../plan/read/schema-form.ts";
import { planDocument } from "../plan/schema/document.ts";
import { sameRepository } from "../shared/registry/model.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../shared/registry/reference.ts";
import { formatHostPort } from "../shared/values/host.ts";
import { InvalidValue } from "../shared/values/invalid-value.ts";
import { formatVersion, parseVersion } from "../shared/values/version.ts";

const KUBEKEYS_BUILDS = /^kubesphere(io)?\//;

/** Renames only the images that KubeKey's public registry has, since nobody can add to it. */
export function limitToPublicRegistry(draft: Draft): void {
  const { filled } = draft;
  const plan = filled?.isPublic ? imageSettingsOf(draft.spec) : undefined;
  if (!filled || !plan) return;
  const { spec } = plan;
  const rules = imageUses(plan)
    .filter(({ field }) => field[1] !== "network")
    .map(({ source, ref }) => [repositoryOf(source), ref.repository]);
  const { chart } = sourceOf(plan);
  // Whole folders are renamed, as the plugin's values may turn on more of its images.
  const folders = (lacksPlugin(plan, filled) ? [] : pluginImages(plan, chart?.version)).map((source) =>
    [repositoryOf(source), nameImage(source, spec.images).repository].map(posix.dirname),
  );
  const rewrite = Object.fromEntries([...rules, ...folders]);
  draft.set("images", { registry: draft.get("images.registry"), readOnly: true, rewrite }, filled.from);
}

/** Names the images that kkctl will ask a filled registry for, and that KubeKey did not put there. */
export function lackingImages({ document }: Converted, filled: FilledRegistry | undefined): Note[] {
  const written = isRecord(document) && isRecord(document.spec) ? document.spec : {};
  const plan = filled && imageSettingsOf(written);
  if (!filled || !plan?.spec.images.registry) return [];
  const { spec } = plan;
  const lacking = lacksPlugin(plan, filled) ? pluginImages(plan) : [];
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
  return texts.flatMap((text) => (text ? [{ kind: "note", warning: true, source: filled.from.source, text }] : []));
}

/**
 * Adds the images that the files list to `images.extra`, except KubeKey's copies of the cluster's own. kkctl takes
 * those from their publishers, and a registry cannot hold both under one name. Call this once the rest is drafted.
 */
export function importListedImages(draft: Draft): void {
  if (draft.listedImages.length === 0) return;
  const plan = imageSettingsOf(draft.spec);
  const planned = plan ? imageUses(plan) : [];
  for (const item of draft.listedImages) {
    const listed = imageIn(item.text() ?? "");
    const original = planned.find(({ source, ref }) => {
      if (!plan || !listed || sameRepository(source, listed) || source.tag !== listed.tag) return false;
      if (KUBEKEYS_BUILDS.test(listed.repository) && lastSegment(listed) === lastSegment(source)) return true;
      return sameRepository(nameImage(listed, plan.spec.images), ref);
    });
    if (original) draft.note(item, `gives way to the publisher's ${formatImageRef(original.source)}`);
    else if (item.text()) draft.add("images.extra", item.text(), item);
  }
}

/** As much of a draft as decides its cluster's images. A mistake is left for validation to report. */
function imageSettingsOf({ kubernetes, kubesphere, images }: Readonly<Record<string, unknown>>): BoundSpec | undefined {
  const nodes = [{ name: "any", address: "192.0.2.1" }];
  const spec = z.safeParse(planDocument.shape.spec, { nodes, kubernetes, kubesphere, images }).data;
  return spec && bindVariants(spec);
}

/** What the plan's network plugin is installed from, if it is an add-on. */
function sourceOf({ spec, network }: BoundSpec): { chart?: PluginChart; manifest?: PluginManifest } {
  if (!isPublished(network)) return {};
  return isFromManifest(spec.kubernetes) ? { manifest: network.chart.manifest } : { chart: network.chart };
}

function lacksPlugin(plan: BoundSpec, { charts, manifests, incomplete }: FilledRegistry): boolean {
  const { kubernetes } = plan.spec;
  if (kubernetes && incomplete?.includes(kubernetes.network.plugin)) return true;
  const held = kubernetes && (sourceOf(plan).manifest ? manifests : charts)?.[kubernetes.network.plugin];
  return held === undefined || held !== kubernetes?.network.version;
}

/** The network plugin's images. The list is empty for a version whose images only its chart or manifest can tell. */
function pluginImages(plan: BoundSpec, version = plan.spec.kubernetes?.network.version): ImageRef[] {
  const { kubernetes } = plan.spec;
  const { manifest, chart: plugin } = sourceOf(plan);
  if (kubernetes && manifest && version) {
    return manifest.images(formatVersion(parseVersion(version)), kubernetes.network)?.map(parseImageRef) ?? [];
  }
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

// A mistake is left for validation to report.
function imageIn(text: string): ImageRef | undefined {
  try {
    return parseImageRef(text);
  } catch (caught) {
    if (caught instanceof InvalidValue) return undefined;
    throw caught;
  }
}
