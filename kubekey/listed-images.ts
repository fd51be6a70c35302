import { imageUses } from "../compile/images/planned.ts";
import { lastSegment, nameImage } from "../plan/model/image-names.ts";
import { sameRepository } from "../shared/registry/model.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../shared/registry/reference.ts";
import { InvalidValue } from "../shared/values/invalid-value.ts";
import type { Draft } from "./draft.ts";
import { imageSettingsOf } from "./image-settings.ts";

const KUBEKEYS_BUILDS = /^kubesphere(io)?\//;

/**
 * KubeKey's lists name its own copies of the cluster's images. kkctl takes those from their publishers, and a registry
 * cannot hold both under one name. Call this once the rest of the plan is drafted.
 */
export function importListedImages(draft: Draft): void {
  if (draft.listedImages.length === 0) return;
  const spec = imageSettingsOf(draft.spec);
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

// A mistake is left for validation to report.
function imageIn(text: string): ImageRef | undefined {
  try {
    return parseImageRef(text);
  } catch (caught) {
    if (caught instanceof InvalidValue) return undefined;
    throw caught;
  }
}
