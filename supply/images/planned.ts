import type { Plan } from "../../compile/core/plan.ts";
import type { ResolvedImages } from "../../compile/core/target.ts";
import { type PlannedImage, planImages } from "../../compile/images/planned.ts";
import { nameImage, pushTarget } from "../../plan/model/image-names.ts";
import { KkError, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { formatImageRef } from "../../shared/registry/reference.ts";
import { ARCHES, type Arch } from "../../shared/values/arch.ts";
import type { Wanted } from "./pull.ts";
import { archesOf, type ImageTree } from "./tree.ts";

export type Carried = PlannedImage & Wanted;

/** The architectures to gather for: those asked for, else the plan's `bundle.architectures`, else its nodes'. */
export function archesFor({ spec }: Plan, asked: readonly string[] | undefined): Arch[] {
  const unknown = asked?.find((name) => !ARCHES.some((arch) => arch === name));
  if (unknown !== undefined) {
    throw new KkError({
      code: "usage",
      message: `"${unknown}" is not an architecture`,
      remedy: "Give amd64 or arm64.",
    });
  }
  const named = asked ?? spec.bundle.architectures ?? spec.nodes.map(({ arch }) => arch ?? "amd64");
  return named.length === 0 ? ["amd64"] : ARCHES.filter((arch) => named.includes(arch));
}

/** The plan's images, except those that it names in its own registry, which have no source outside. */
export function imagesToCarry(plan: Plan, resolved: ResolvedImages, note: (line: string) => void): Carried[] {
  return planImages(plan, resolved).flatMap((image) => {
    const { source, field } = image;
    const inside = pushTarget(plan.spec.images) !== undefined && nameImage(source, plan.spec.images) === source;
    if (inside) note(`leaving out ${formatImageRef(source)}, which is in the plan's registry already`);
    const copy = plan.spec.images.readOnly && image.ref !== source ? image.ref : undefined;
    return inside ? [] : [{ ...image, copy, origin: plan.locate(...field) }];
  });
}

/**
 * Reports an image that lacks some of the architectures. For an image that the plan lists, that is only a warning
 * unless it lacks them all, as it may be meant for some nodes only.
 */
export function lackingArches({ source, field, origin }: Carried, tree: ImageTree, arches: readonly Arch[]): Problem[] {
  const lacking = arches.filter((arch) => !archesOf(tree).includes(arch));
  if (lacking.length === 0) return [];
  return [
    problem({
      code: "download-failed",
      message: `${formatImageRef(source)} has no image for ${lacking.map((arch) => `linux/${arch}`).join(" or ")}`,
      remedy: "Choose a tag that has, or leave that architecture out.",
      source: origin,
      warning: field[0] === "images" && lacking.length < arches.length,
    }),
  ];
}
