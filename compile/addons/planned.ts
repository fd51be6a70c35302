import { inCluster } from "../../plan/model/nodes.ts";
import type { AddonSpec, ChartRepository } from "../../plan/schema/addons.ts";
import { digestOf, hexOf } from "../../shared/blobs/digest.ts";
import { merged } from "../../shared/containerd/tables.ts";
import { KkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { PlannedAddon, ResolvedAddons } from "../core/addon.ts";
import type { BoundSpec } from "../core/plan.ts";
import type { ResolvedImages, WantedImage } from "../core/target.ts";

export function warningsIn(addons: ResolvedAddons | undefined): Problem[] {
  return [...(addons?.values() ?? [])].flatMap(({ warnings = [] }) => warnings);
}

/** All of a plan's charts and manifests, in the order in which they are installed. */
export function plannedAddons({ spec, builtInAddons }: BoundSpec): PlannedAddon[] {
  const all = [...builtInAddons.flatMap((addon) => addon.planned(spec)), ...spec.addons.map(listedAddon)];
  return [...all.filter(({ isLast }) => !isLast), ...all.filter(({ isLast }) => isLast)];
}

/** The name of a fetched file among what kkctl provides. A query may be a secret, so only its digest shows. */
export function urlKey({ host, pathname, search }: URL): string {
  return host + pathname + (search === "" ? "" : `-${hexOf(digestOf(search)).slice(0, 12)}`);
}

/** The text of a manifest or a values file. kkctl puts a file's text in the plan before it sends that. */
export function contentOf({ content, file }: { content?: string; file?: string }): string {
  if (content !== undefined) return content;
  throw new KkError({ code: "input-unreadable", message: `${file} was not read`, remedy: "Send the plan with kkctl." });
}

export function chartKey(repository: ChartRepository, name: string, version: string | undefined): string {
  const folder =
    "url" in repository
      ? repository.url.host + repository.url.pathname
      : `${formatHostPort(repository.registry)}/${repository.registry.path}`;
  return `${folder.replace(/\/+$/, "")}/${name}${version === undefined ? "" : `-${version}`}.tgz`;
}

/**
 * The add-ons' images. Every node gets them, as a pod may land anywhere. Without `resolved`, those that only rendering
 * finds are missing.
 */
export function addonImages(bound: BoundSpec, resolved?: ResolvedImages): WantedImage[] {
  return plannedAddons(bound).flatMap((addon): WantedImage[] => [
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
export function needsRendering(plan: BoundSpec): boolean {
  return plannedAddons(plan).some(({ pinnedImages }) => pinnedImages === undefined);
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
