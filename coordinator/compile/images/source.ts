import type { Source } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { ImageRef } from "../../../shared/registry/reference.ts";
import type { Resolved, Surveyed } from "../target.ts";

export type ResolvedImages = Pick<Resolved, "kubeadmImages">;

/** An image that some part of a plan calls for, under its publisher's name. */
export interface WantedImage {
  readonly source: ImageRef;
  /** The plan line that calls for it. */
  readonly origin: Source;
  neededOn(node: Surveyed): boolean;
}
