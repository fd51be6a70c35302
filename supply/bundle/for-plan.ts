import { imageUses } from "../../compile/images/planned.ts";
import { nameImage } from "../../plan/model/image-names.ts";
import { type ImageRef, storedName } from "../../shared/registry/reference.ts";
import type { LoadedPlan } from "../plan-files/read-plan.ts";
import type { BundleSet, SetImage } from "./bundle-set.ts";
import { withDefaults } from "./defaults.ts";
import { isArtifact } from "./kubekey/artifact.ts";
import { copiesOf, imagesOf, versionsFor } from "./kubekey/fit.ts";

/** A plan and bundles that were fitted to each other. */
export interface Fitted extends LoadedPlan {
  readonly bundles: BundleSet;
}

/**
 * Fits a plan and bundles to each other. The plan takes the versions of KubeKey's artifacts where it names none, and
 * their images take the names by which the plan knows them.
 */
export function fitToPlan(written: LoadedPlan, set: BundleSet): Fitted {
  const artifacts = set.bundles.filter(isArtifact);
  if (artifacts.length === 0) return { ...withDefaults(written, set.defaults), bundles: set };
  const defaults = { ...set.defaults, ...versionsFor(written.plan, artifacts) };
  const loaded = withDefaults(written, defaults);
  const { plan } = loaded;
  const held = imagesOf(artifacts);

  const renamed = new Map<string, SetImage>();
  const copied = new Set<string>();
  for (const { source, field } of imageUses(plan)) {
    // An image that the operator lists is theirs to name, and one in another namespace may be quite another.
    const isOwn = (copy: ImageRef): boolean => field[0] !== "images" || copy.repository === source.repository;
    const copy = source.digest ? undefined : copiesOf(source, held).find((one) => one.tag === source.tag && isOwn(one));
    const found = set.images.get(storedName(source)) ?? (copy && set.images.get(storedName(copy)));
    if (!found) continue;
    renamed.set(storedName(source), { source, tree: found.tree });
    copied.add(storedName(found.source));
  }
  // A registry has one image under a name, and that is the plan's.
  const nameOf = ({ source }: SetImage): string => storedName(nameImage(source, plan.spec.images));
  const taken = new Set([...renamed.values()].map(nameOf));
  const others = [...set.images].filter(([name, image]) => !copied.has(name) && !taken.has(nameOf(image)));
  const images = new Map([...others, ...renamed]);
  return { ...loaded, bundles: { ...set, images, defaults } };
}
