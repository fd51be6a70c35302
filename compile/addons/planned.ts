import type { Naming } from "../../plan/model/image-names.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import type { FieldPath } from "../../plan/plan.ts";
import type { AddonSpec, ChartRepository, ChartSpec } from "../../plan/schema/addons.ts";
import type { Spec } from "../../plan/schema/document.ts";
import { digestOf, hexOf } from "../../shared/blobs/digest.ts";
import { merged } from "../../shared/containerd/tables.ts";
import { KkError } from "../../shared/errors.ts";
import type { Blob, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { formatVersion, parseVersion } from "../../shared/values/version.ts";
import type { ResolvedImages, WantedImage } from "../core/target.ts";
import { PublishedObjects } from "./networks/manifest.ts";
import { chartPluginOf, pluginManifestOf, pluginValues } from "./networks/published.ts";

export interface PlannedChart extends Omit<ChartSpec, "name"> {
  readonly name: string;
  /** Its name among what kkctl provides. For a published chart, it is also its path in a downloads folder. */
  readonly key: string;
  /** YAML texts, of which a later one wins. */
  values(naming: Naming, addresses?: ReadonlyMap<string, string>): string[];
}

/** One of `addons`, or the network plugin. */
export interface PlannedAddon extends Pick<AddonSpec, "name" | "namespace" | "manifests" | "wait" | "timeout"> {
  readonly field: FieldPath;
  readonly isNetwork: boolean;
  readonly chart?: PlannedChart;
  /** Puts the plan's settings into a published manifest. */
  configured?(manifest: string): string;
  /** Known without rendering, and not found by it. */
  readonly declaredImages: readonly ImageRef[];
  readonly spareImages: readonly ImageRef[];
  /** What rendering would find, where that is known. */
  readonly pinnedImages?: readonly ImageRef[];
}

/** What fetching and rendering found out about one add-on. */
export interface ResolvedAddon {
  readonly chart?: { readonly blob: Blob; readonly label: string; readonly crds: readonly string[] };
  /** As they were written, or fetched and configured. */
  readonly manifests: readonly string[];
  readonly images: readonly ImageRef[];
  readonly warnings?: readonly Problem[];
  /** Why Helm 3 cannot install it. */
  readonly withHelm3?: readonly Problem[];
}

export type ResolvedAddons = ReadonlyMap<string, ResolvedAddon>;

export function warningsIn(addons: ResolvedAddons | undefined): Problem[] {
  return [...(addons?.values() ?? [])].flatMap(({ warnings = [] }) => warnings);
}

/** In the order in which they are installed. */
export function plannedAddons(spec: Spec): PlannedAddon[] {
  return [...networkChart(spec), ...networkManifest(spec), ...spec.addons.map(listedAddon)];
}

/** The name of a fetched file among what kkctl provides. A query may be a secret, so only its digest shows. */
export function urlKey({ host, pathname, search }: URL): string {
  return host + pathname + (search === "" ? "" : `-${hexOf(digestOf(search)).slice(0, 12)}`);
}

/** kkctl has put a file's text in the plan by the time that it is needed. */
export function contentOf({ content, file }: { content?: string; file?: string }): string {
  if (content !== undefined) return content;
  throw new KkError({ code: "input-unreadable", message: `${file} was not read`, remedy: "Send the plan with kkctl." });
}

function networkManifest({ kubernetes }: Spec): PlannedAddon[] {
  const manifest = pluginManifestOf(kubernetes);
  if (!kubernetes?.network.version || !manifest) return [];
  const { network } = kubernetes;
  const tag = formatVersion(parseVersion(kubernetes.network.version));
  return [
    {
      name: network.plugin,
      namespace: manifest.namespace,
      field: ["kubernetes", "network"],
      isNetwork: true,
      manifests: [{ url: new URL(manifest.url(tag, network)) }],
      configured(text) {
        const objects = new PublishedObjects(text);
        manifest.configure(objects, tag, network);
        return objects.text;
      },
      wait: true,
      timeout: kubernetes.readyTimeout,
      declaredImages: [],
      spareImages: [],
      pinnedImages: manifest.images(tag, network)?.map(parseImageRef),
    },
  ];
}

function networkChart(spec: Spec): PlannedAddon[] {
  const { kubernetes } = spec;
  const plugin = chartPluginOf(kubernetes);
  if (!kubernetes || !plugin) return [];
  const { version = plugin.version, values } = kubernetes.network;
  const tag = formatVersion(parseVersion(version));
  const isPinned = tag === formatVersion(parseVersion(plugin.version));
  const published = { repository: { url: new URL(plugin.repository) }, name: plugin.chart, version };
  return [
    {
      name: kubernetes.network.plugin,
      namespace: plugin.namespace,
      field: ["kubernetes", "network"],
      isNetwork: true,
      chart: {
        ...published,
        key: chartKey(published.repository, plugin.chart, isPinned ? plugin.version : version),
        apiVersions: [],
        values: (naming, addresses) => [JSON.stringify(pluginValues(spec, naming, addresses))],
      },
      manifests: [],
      wait: true,
      timeout: kubernetes.readyTimeout,
      declaredImages: (plugin.startedImages?.(tag, values) ?? []).map(parseImageRef),
      spareImages: (plugin.spareImages?.(tag) ?? []).map(parseImageRef),
      pinnedImages: Object.keys(values).length === 0 ? plugin.renderedImages[tag]?.map(parseImageRef) : undefined,
    },
  ];
}

function listedAddon(addon: AddonSpec, index: number): PlannedAddon {
  const { chart, images } = addon;
  const name = chart?.name ?? addon.name;
  return {
    ...addon,
    field: ["addons", index],
    isNetwork: false,
    chart: chart && {
      ...chart,
      name,
      key: chart.repository ? chartKey(chart.repository, name, chart.version) : `addons/${addon.name}`,
      values: () => valuesOf(addon),
    },
    declaredImages: images,
    spareImages: [],
  };
}

function chartKey(repository: ChartRepository, name: string, version: string | undefined): string {
  const folder =
    "url" in repository
      ? repository.url.host + repository.url.pathname
      : `${formatHostPort(repository.registry)}/${repository.registry.path}`;
  return `${folder.replace(/\/+$/, "")}/${name}${version === undefined ? "" : `-${version}`}.tgz`;
}

function valuesOf({ valuesFiles, values, secretValues }: AddonSpec): string[] {
  // Listing images reads no secrets, and a chart may insist on having one.
  const secrets = Object.entries(secretValues).map(([path, value]) =>
    nested(path.split("."), typeof value === "string" ? value : "unread"),
  );
  return [...valuesFiles.map(contentOf), JSON.stringify(secrets.reduce(merged, values))];
}

function nested([key = "", ...rest]: readonly string[], value: string): Readonly<Record<string, unknown>> {
  return { [key]: rest.length === 0 ? value : nested(rest, value) };
}

/** A pod may land on any node, so every node gets them. Without `addons`, only what needs no rendering is known. */
export function addonImages(spec: Spec, resolved?: ResolvedImages): WantedImage[] {
  return plannedAddons(spec).flatMap((addon): WantedImage[] => [
    ...usedImages(addon, resolved?.addons).map(
      (source): WantedImage => ({ source, field: addon.field, neededOn: ({ plan, node }) => inCluster(plan, node) }),
    ),
    ...addon.spareImages.map((source) => ({ source, field: addon.field, neededOn: () => false })),
  ]);
}

export function usedImages(addon: PlannedAddon, addons: ResolvedAddons | undefined): ImageRef[] {
  return [...addon.declaredImages, ...(addons?.get(addon.name)?.images ?? addon.pinnedImages ?? [])];
}

/** Whether the plan's images can be listed only after fetching or rendering something. */
export function needsRendering(spec: Spec): boolean {
  return plannedAddons(spec).some(({ pinnedImages }) => pinnedImages === undefined);
}
