import { formatImageRef, type ImageRef } from "../../../shared/registry/reference.ts";
import type { Plan } from "../../plan/plan.ts";
import { managesContainerd } from "../containerd/scope.ts";
import { type Surveyed, selects } from "../target.ts";
import { kubeadmImages } from "./kubeadm.ts";
import { nameImage } from "./naming.ts";
import type { ResolvedImages, WantedImage } from "./source.ts";

export interface PlannedImage extends WantedImage {
  /** The name that nodes pull. */
  readonly ref: ImageRef;
}

/** Every part of a plan that calls for images has a line here. */
const SOURCES: readonly ((plan: Plan, resolved?: ResolvedImages) => WantedImage[])[] = [
  kubeadmImages,
  sandboxImages,
  listedImages,
];

/** Each use of an image, so one image can appear more than once. */
export function imageUses(plan: Plan, resolved?: ResolvedImages): PlannedImage[] {
  const wanted = SOURCES.flatMap((source) => source(plan, resolved));
  return wanted.map((image) => ({ ...image, ref: nameImage(image.source, plan.spec.images) }));
}

/** Every image of a plan, once. */
export function planImages(plan: Plan, resolved?: ResolvedImages): PlannedImage[] {
  const byName = new Map<string, PlannedImage>();
  for (const image of imageUses(plan, resolved)) {
    const name = formatImageRef(image.ref);
    const first = byName.get(name);
    byName.set(name, first ? { ...first, neededOn: (node) => first.neededOn(node) || image.neededOn(node) } : image);
  }
  return [...byName.values()];
}

function sandboxImages(plan: Plan): WantedImage[] {
  const source = plan.spec.containerd?.sandboxImage;
  return source ? [{ source, origin: plan.locate("containerd", "sandboxImage"), neededOn: () => true }] : [];
}

function listedImages(plan: Plan): WantedImage[] {
  const { prepull, extra } = plan.spec.images;
  return [
    ...prepull.map(({ image, select }, index) => ({
      source: image,
      origin: plan.locate("images", "prepull", index),
      neededOn: (found: Surveyed) => managesContainerd(plan, found.node) && selects(select, found),
    })),
    ...extra.map((source, index) => ({ source, origin: plan.locate("images", "extra", index), neededOn: () => false })),
  ];
}
