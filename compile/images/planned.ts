import { nameImage, pushTarget } from "../../plan/model/image-names.ts";
import { pullsImages } from "../../plan/model/nodes.ts";
import { registryModel } from "../../plan/model/registries.ts";
import type { FieldPath, Plan } from "../../plan/plan.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { BundleContents } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { routeOf } from "../../shared/registry/model.ts";
import { formatImageRef, type ImageRef, parseImageRef, storedName } from "../../shared/registry/reference.ts";
import { formatVersion } from "../../shared/values/version.ts";
import { addonImages } from "../addons/planned.ts";
import { step } from "../core/steps.ts";
import {
  archOfNode,
  type ResolvedImages,
  type Surveyed,
  selects,
  type Target,
  type WantedImage,
} from "../core/target.ts";
import { k3sImages } from "../distributions/k3s/images.ts";
import { criSocketOf, isK3s } from "../distributions/k3s/unit.ts";
import { kubeadmImages } from "../distributions/kubeadm/images.ts";
import { kubeVipImages } from "../distributions/kubeadm/kube-vip.ts";
import { networkFor } from "../registry/network.ts";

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

export function imagesOn(target: Target): PlannedImage[] {
  const needed = planImages(target.plan, target.resolved).filter((image) => image.neededOn(target));
  return [...new Map(needed.map((image) => [storedName(image.ref), image])).values()];
}

export function imageSteps(target: Target): Step[] {
  const model = registryModel(target.plan);
  return imagesOn(target).map(({ ref, field }) => {
    const imported = importStep(ref, field, target);
    if (imported) return imported;
    const route = routeOf(model, ref.registry).map(({ endpoint }) => endpoint);
    const value = {
      ref: storedName(ref),
      route,
      network: networkFor(target, route),
      socket: criSocketOf(target.plan.spec),
    };
    return step(`image:${value.ref}`, { case: "image", value }, { source: target.plan.locate(...field) });
  });
}

/** Puts a bundled image straight into containerd, in place of its pull. A plan with a registry pulls from there. */
export function importStep(name: ImageRef, field: FieldPath, target: Target): Step | undefined {
  const { plan, resolved } = target;
  if (pushTarget(plan.spec.images)) return undefined;
  const ref = storedName(name);
  const image = resolved.bundle?.images.find(({ source, arch }) => source === ref && arch === archOfNode(target));
  return (
    image &&
    step(
      `image:${ref}`,
      { case: "importedImage", value: { ref, image, k3s: isK3s(plan.spec) } },
      { source: plan.locate(...field) },
    )
  );
}

export function bundledKubeadmImages({ spec }: Plan, bundle: BundleContents | undefined): ImageRef[] | undefined {
  return spec.kubernetes && bundle?.kubeadmImages[formatVersion(spec.kubernetes.version)]?.names.map(parseImageRef);
}
