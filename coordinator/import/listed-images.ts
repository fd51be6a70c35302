import { z } from "zod";
import { sameRepository } from "../../shared/registry/model.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { lastSegment, nameImage } from "../compile/images/naming.ts";
import { imageUses } from "../compile/images/plan-images.ts";
import { planDocument, type Spec } from "../plan/schema/document.ts";
import type { Draft } from "./draft.ts";

const KUBEKEYS_BUILDS = /^kubesphere(io)?\//;

/**
 * KubeKey's lists name its own copies of the cluster's images. kkctl takes those from their publishers, and a registry
 * cannot hold both under one name. Call this once the rest of the plan is drafted.
 */
export function importListedImages(draft: Draft): void {
  if (draft.listedImages.length === 0) return;
  const spec = imageSettingsOf(draft);
  const planned = spec ? imageUses(spec) : [];
  for (const item of draft.listedImages) {
    const listed = imageIn(item.text() ?? "");
    const original = planned.find(({ source, ref }) => {
      if (!spec || !listed || sameRepository(source, listed) || source.tag !== listed.tag) return false;
      if (KUBEKEYS_BUILDS.test(listed.repository) && lastSegment(listed) === lastSegment(source)) return true;
      return sameRepository(nameImage(listed, spec.images), ref);
    });
    if (original) draft.note(item, `gives way to the publisher's ${formatImageRef(original.source)}`);
    else if (item.text()) draft.add("images.extra", item.text(), item);
  }
}

// In both of these, a mistake is left for validation to report.
function imageSettingsOf(draft: Draft): Spec | undefined {
  const nodes = [{ name: "any", address: "192.0.2.1" }];
  const settings = { nodes, kubernetes: draft.get("kubernetes"), images: draft.get("images") };
  return z.safeParse(planDocument.shape.spec, settings).data;
}

function imageIn(text: string): ImageRef | undefined {
  try {
    return parseImageRef(text);
  } catch (caught) {
    if (caught instanceof InvalidValue) return undefined;
    throw caught;
  }
}
