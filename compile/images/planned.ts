import { eachRepeat } from "../../plan/checks/check.ts";
import type { FieldPath, Report } from "../../plan/mistakes.ts";
import { nameImage, pushTarget } from "../../plan/model/image-names.ts";
import { pullsImages } from "../../plan/model/nodes.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { BundleContents } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { routeOf, sameRepository } from "../../shared/registry/model.ts";
import { formatImageRef, type ImageRef, parseImageRef, storedName } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { formatVersion } from "../../shared/values/version.ts";
import { addonImages } from "../addons/planned.ts";
import type { BoundSpec, Plan } from "../core/plan.ts";
import { socketForAgent } from "../core/runtime.ts";
import { step } from "../core/steps.ts";
import {
  archOfNode,
  type ResolvedImages,
  type Surveyed,
  selects,
  type Target,
  type WantedImage,
} from "../core/target.ts";
import { networkFor } from "../registry/network.ts";

export interface PlannedImage extends WantedImage {
  /** The name that nodes pull. */
  readonly ref: ImageRef;
}

const LONGEST_NAME = 255;

/** Each use of an image, so one image can appear more than once. */
export function imageUses(plan: BoundSpec, resolved?: ResolvedImages): PlannedImage[] {
  const { spec, distribution } = plan;
  const wanted = [
    ...(distribution?.images(spec, resolved) ?? []),
    ...addonImages(plan, resolved),
    ...sandboxImages(spec),
    ...listedImages(spec),
  ];
  return wanted.map((image) => ({ ...image, ref: nameImage(image.source, spec.images) }));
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

export function imagesOn(target: Target): PlannedImage[] {
  const needed = planImages(target.plan, target.resolved).filter((image) => image.neededOn(target));
  return [...new Map(needed.map((image) => [storedName(image.ref), image])).values()];
}

export function imageSteps(target: Target): Step[] {
  const model = target.plan.registryModel();
  return imagesOn(target).map(({ ref, field }) => {
    const imported = importStep(ref, field, target);
    if (imported) return imported;
    const route = routeOf(model, ref.registry).map(({ endpoint }) => endpoint);
    const value = {
      ref: storedName(ref),
      route,
      network: networkFor(target, route),
      socket: socketForAgent(target.plan.runtime),
    };
    return step(`image:${value.ref}`, { case: "image", value }, { source: target.plan.locate(...field) });
  });
}

/**
 * The step that puts a bundled image straight into the runtime, if there is one. A plan with a registry pulls from
 * there instead.
 */
export function importStep(name: ImageRef, field: FieldPath, target: Target): Step | undefined {
  const { plan, resolved } = target;
  if (pushTarget(plan.spec.images)) return undefined;
  const ref = storedName(name);
  const image = resolved.bundle?.images.find(({ source, arch }) => source === ref && arch === archOfNode(target));
  return image && step(`image:${ref}`, plan.runtime.importImage(ref, image), { source: plan.locate(...field) });
}

export function bundledKubeadmImages({ spec }: Plan, bundle: BundleContents | undefined): ImageRef[] | undefined {
  return spec.kubernetes && bundle?.kubeadmImages[formatVersion(spec.kubernetes.version)]?.names.map(parseImageRef);
}

/** Reports images that would get one name. It runs again once rendering has found the add-ons' images. */
export function imageNamesDiffer(plan: BoundSpec, resolved: ResolvedImages | undefined, report: Report): void {
  // An add-on may use the new name itself.
  const uses = imageUses(plan, resolved).filter(({ source, ref }) => !resolved || source !== ref);
  const nameOf = ({ ref }: { ref: ImageRef }): string => formatImageRef(ref.tag ? { ...ref, digest: undefined } : ref);
  eachRepeat(uses, nameOf, (use, _, first) => {
    const other = uses[first]?.source;
    if (!other || sameRepository(other, use.source)) return;
    const message = `${formatImageRef(other)} and ${formatImageRef(use.source)} would both be named ${nameOf(use)}`;
    report(use.field, message, "Give one of them a path of its own under images.rewrite.");
  });
  for (const { ref, field } of uses) {
    if (`${formatHostPort(ref.registry)}/${ref.repository}`.length <= LONGEST_NAME) continue;
    report(field, `the image's name would have over ${LONGEST_NAME} characters`, "Shorten it with images.rewrite.");
  }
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
