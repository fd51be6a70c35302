import type { ImageRef } from "../../../shared/registry/reference.ts";
import type { FieldPath } from "../../plan/plan.ts";
import type { Resolved, Surveyed } from "../target.ts";

export type ResolvedImages = Pick<Resolved, "kubeadmImages" | "addons">;

/** An image that some part of a plan calls for, under its publisher's name. */
export interface WantedImage {
  readonly source: ImageRef;
  /** The plan field that calls for it. */
  readonly field: FieldPath;
  neededOn(node: Surveyed): boolean;
}
