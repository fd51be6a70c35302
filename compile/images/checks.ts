import { eachRepeat } from "../../plan/checks/check.ts";
import type { Report } from "../../plan/mistakes.ts";
import type { Spec } from "../../plan/schema/document.ts";
import { sameRepository } from "../../shared/registry/model.ts";
import { formatImageRef, type ImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { ResolvedImages } from "../core/target.ts";
import { imageUses } from "./planned.ts";

const LONGEST_NAME = 255;

export function uniqueImageNames(spec: Spec, report: Report): void {
  imageNamesDiffer(spec, undefined, report);
}

/** Asked again once rendering has found the add-ons' images. */
export function imageNamesDiffer(spec: Spec, resolved: ResolvedImages | undefined, report: Report): void {
  // An add-on may use the new name itself.
  const uses = imageUses(spec, resolved).filter(({ source, ref }) => !resolved || source !== ref);
  const nameOf = ({ ref }: { ref: ImageRef }): string => formatImageRef(ref.tag ? { ...ref, digest: undefined } : ref);
  eachRepeat(uses, nameOf, (use, _, first) => {
    const rival = uses[first]?.source;
    if (!rival || sameRepository(rival, use.source)) return;
    const message = `${formatImageRef(rival)} and ${formatImageRef(use.source)} would both be named ${nameOf(use)}`;
    report(use.field, message, "Give one of them a path of its own under images.rewrite.");
  });
  for (const { ref, field } of uses) {
    if (`${formatHostPort(ref.registry)}/${ref.repository}`.length <= LONGEST_NAME) continue;
    report(field, `the image's name would have over ${LONGEST_NAME} characters`, "Shorten it with images.rewrite.");
  }
}
