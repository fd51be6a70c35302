import { problem, toKkError } from "../../../shared/errors.ts";
import type { Problem, Source } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { aliasesOf } from "../../../shared/registry/model.ts";
import { formatImageRef, type ImageRef } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { Plan } from "../../plan/plan.ts";
import { kubeadmImageSettings } from "./kubeadm.ts";
import { imageUses, type PlannedImage } from "./plan-images.ts";

const LONGEST_NAME = 255;

/** Mistakes in how a plan names its images. */
export function checkImages(plan: Plan): Problem[] {
  return [...checkNaming(plan), ...checkNames(plan), ...checkKubeadm(plan)];
}

function* checkNaming(plan: Plan): Iterable<Problem> {
  const { registry, namespace, rewrite } = plan.spec.images;
  const given = { namespace: namespace !== undefined, rewrite: Object.keys(rewrite).length > 0 };
  for (const [field] of Object.entries(given).filter(([, isSet]) => isSet && !registry)) {
    yield invalid(plan.locate("images", field), `images.${field} needs images.registry`, "Say where the images are.");
  }
  if (registry && !/[.:]|^localhost$/.test(formatHostPort(registry))) {
    const message = `an image under "${registry.host}" would be pulled from Docker Hub`;
    yield invalid(plan.locate("images", "registry"), message, "Give the registry's full name, or its port.");
  }
  for (const key of Object.keys(rewrite).filter((prefix) => !/^([^/]*[.:]|localhost(\/|$))/.test(prefix))) {
    const remedy = `Start it with the image's registry, such as docker.io/${key}.`;
    yield invalid(plan.locate("images", "rewrite", key), `the prefix "${key}" matches no image`, remedy);
  }
}

function* checkNames(plan: Plan): Iterable<Problem> {
  const taken = new Map<string, PlannedImage>();
  for (const image of imageUses(plan)) {
    const { ref, source, origin } = image;
    const name = formatImageRef(ref.tag ? { ...ref, digest: undefined } : ref);
    const rival = taken.get(name) ?? image;
    taken.set(name, rival);
    if (!sameRepository(rival.source, source)) {
      const message = `${formatImageRef(rival.source)} and ${formatImageRef(source)} would both be named ${name}`;
      yield invalid(origin, message, "Give one of them a path of its own under images.rewrite.");
    }
    if (`${formatHostPort(ref.registry)}/${ref.repository}`.length > LONGEST_NAME) {
      yield invalid(origin, `${name} is longer than ${LONGEST_NAME} characters`, "Shorten it with images.rewrite.");
    }
  }
}

function checkKubeadm(plan: Plan): readonly Problem[] {
  try {
    if (plan.spec.kubernetes) kubeadmImageSettings(plan);
    return [];
  } catch (caught) {
    return toKkError(caught).problems;
  }
}

function sameRepository(a: ImageRef, b: ImageRef): boolean {
  return a.repository === b.repository && aliasesOf(formatHostPort(a.registry)).includes(formatHostPort(b.registry));
}

function invalid(source: Source, message: string, remedy: string): Problem {
  return problem({ code: "plan-invalid", message, remedy, source });
}
