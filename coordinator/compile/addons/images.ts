import type { ImageRef } from "../../../shared/registry/reference.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { ResolvedImages, WantedImage } from "../images/source.ts";
import { inCluster } from "../target.ts";
import { type PlannedAddon, plannedAddons, type ResolvedAddons } from "./planned.ts";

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
