import { sameRepository } from "../../../shared/registry/model.ts";
import { formatImageRef, type ImageRef } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { beyondKubeadm } from "../../compile/images/kubeadm.ts";
import { imageUses } from "../../compile/images/plan-images.ts";
import type { ResolvedImages } from "../../compile/images/source.ts";
import { isK3s } from "../../compile/k3s/scope.ts";
import { registryNode } from "../../compile/own-registry/scope.ts";
import type { Report } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";
import { eachRepeat } from "./check.ts";

const LONGEST_NAME = 255;

export function renamingHasRegistry({ images }: Spec, report: Report): void {
  const { registry, namespace, rewrite, readOnly } = images;
  const given = { namespace: namespace !== undefined, rewrite: Object.keys(rewrite).length > 0, readOnly };
  for (const [field] of Object.entries(given).filter(([, isSet]) => isSet && !registry)) {
    report(["images", field], `images.${field} needs images.registry`, "Say which registry has the images.");
  }
  if (registry && !/[.:]|^localhost$/.test(formatHostPort(registry))) {
    const message = `an image under "${registry.host}" would be pulled from Docker Hub`;
    report(["images", "registry"], message, "Give the registry's full name, or its port.");
  }
  for (const key of Object.keys(rewrite).filter((prefix) => !/^([^/]*[.:]|localhost(\/|$))/.test(prefix))) {
    const remedy = `Start it with the image's registry, such as docker.io/${key}.`;
    report(["images", "rewrite", key], `the prefix "${key}" matches no image`, remedy);
  }
}

export function readOnlyRegistryIsForeign(spec: Spec, report: Report): void {
  if (!spec.images.readOnly) return;
  const at = ["images", "readOnly"];
  if (spec.images.namespace !== undefined) {
    report(at, "only images.rewrite names images in a read-only registry", "Take images.namespace out.");
  }
  if (registryNode(spec))
    report(at, "the plan runs this registry itself", "Take this field or the role `registry` out.");
  if (isK3s(spec)) report(at, "k3s cannot express images.readOnly", "Make the registry a mirror instead.");
}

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

export function kubeadmCanNameImages(spec: Spec, report: Report): void {
  const [first] = beyondKubeadm(spec);
  if (!first) return;
  const remedy = "Rewrite the registry that it comes from as a whole.";
  report(["images", "rewrite"], `kubeadm cannot be told to pull ${formatImageRef(first)}`, remedy);
}
