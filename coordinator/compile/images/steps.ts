import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { routeOf } from "../../../shared/registry/model.ts";
import { storedName } from "../../../shared/registry/reference.ts";
import { importStep } from "../bundle/index.ts";
import { criSocketOf } from "../k3s/scope.ts";
import { networkFor, registryModel } from "../registry/index.ts";
import { step } from "../steps.ts";
import type { Target } from "../target.ts";
import { type PlannedImage, planImages } from "./plan-images.ts";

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
