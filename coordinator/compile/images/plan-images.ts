import { formatImageRef, type ImageRef } from "../../../shared/registry/reference.ts";
import type { Plan } from "../../plan/plan.ts";
import type { Spec } from "../../plan/schema/document.ts";
import { addonImages } from "../addons/images.ts";
import { pullsImages } from "../containerd/scope.ts";
import { k3sImages } from "../k3s/images.ts";
import { kubeVipImages } from "../kubernetes/kube-vip.ts";
import { type Surveyed, selects } from "../target.ts";
import { kubeadmImages } from "./kubeadm.ts";
import { nameImage } from "./naming.ts";
import type { ResolvedImages, WantedImage } from "./source.ts";

export interface PlannedImage extends WantedImage {
  /** The name that nodes pull. */
  readonly ref: ImageRef;
}

/** Every part of a plan that calls for images has a line here. */
const SOURCES: readonly ((spec: Spec, resolved?: ResolvedImages) => WantedImage[])[] = [
  kubeadmImages,
  k3sImages,
  kubeVipImages,
  addonImages,
  sandboxImages,
  listedImages,
];

/** Each use of an image, so one image can appear more than once. */
export function imageUses(spec: Spec, resolved?: ResolvedImages): PlannedImage[] {
  const wanted = SOURCES.flatMap((source) => source(spec, resolved));
  return wanted.map((image) => ({ ...image, ref: nameImage(image.source, spec.images) }));
}

/** Every image of a plan, once. */
export function planImages(plan: Plan, resolved?: ResolvedImages): PlannedImage[] {
  const byName = new Map<string, PlannedImage>();
  for (const image of imageUses(plan.spec, resolved)) {
    const name = formatImageRef(image.ref);
    const first = byName.get(name);
    byName.set(name, first ? { ...first, neededOn: (node) => first.neededOn(node) || image.neededOn(node) } : image);
  }
  return [...byName.values()];
}

function sandboxImages(spec: Spec): WantedImage[] {
  const source = spec.containerd?.sandboxImage;
  return source ? [{ source, field: ["containerd", "sandboxImage"], neededOn: () => true }] : [];
}

function listedImages(spec: Spec): WantedImage[] {
  const { prepull, extra } = spec.images;
  return [
    ...prepull.map(({ image, select }, index) => ({
      source: image,
      field: ["images", "prepull", index],
      neededOn: (found: Surveyed) => pullsImages(found.plan, found.node) && selects(select, found),
    })),
    ...extra.map((source, index) => ({ source, field: ["images", "extra", index], neededOn: () => false })),
  ];
}
