import { bundledKubeadmImages, type PlannedImage, planImages, registryNode } from "../../coordinator/compile/index.ts";
import { KkError, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import { formatImageRef, storedName } from "../../shared/registry/reference.ts";
import type { Arch } from "../../shared/values/arch.ts";
import type { LoadedPlan } from "../plan/index.ts";
import type { BundleSet } from "./bundle-set.ts";
import { pushError } from "./images/push.ts";
import { Registries } from "./images/registries.ts";
import { Repository } from "./images/requests.ts";
import { archesOf } from "./images/tree.ts";
import { pushablesOf, pushImages, registryOf } from "./push.ts";
import { openSession } from "./session.ts";

export async function pushBundled(loaded: LoadedPlan, bundles: BundleSet): Promise<void> {
  const session = await openSession(loaded, {});
  const registries = new Registries(session);
  const { problems } = await pushImages(pushablesOf(bundles, loaded.plan), session, registries).finally(() =>
    registries.close(),
  );
  if (problems.length > 0) throw new KkError(problems);
}

/** The plan's images that are neither in the bundles nor in its registry. */
export async function imagesNotInside(
  loaded: LoadedPlan,
  bundles: BundleSet,
  arches: readonly Arch[],
): Promise<Problem[]> {
  const { plan } = loaded;
  const unbundled = planImages(plan, { kubeadmImages: bundledKubeadmImages(plan, loaded.input.bundle) }).filter(
    ({ source, field }) => {
      const tree = bundles.images.get(storedName(source))?.tree;
      // One that the plan lists may be meant for some nodes only.
      return !tree || (field[0] !== "images" && arches.some((arch) => !archesOf(tree).includes(arch)));
    },
  );
  if (unbundled.length === 0) return [];
  const session = await openSession(loaded, {});
  const registries = new Registries(session);
  const client = await registries.destination(registryOf(plan));
  const isThere = async ({ ref }: PlannedImage): Promise<boolean> => {
    const repository = new Repository(client, ref.repository, session);
    try {
      return (await repository.retrying(() => repository.head(`manifests/${ref.digest ?? ref.tag}`))) !== undefined;
    } catch (caught) {
      if (!(caught instanceof HttpFailure)) throw caught;
      // The plan's own registry may not run yet, and Harbor answers 401 for a project that it lacks.
      if (registryNode(plan.spec) || caught.status === 401) return false;
      throw pushError("any image", caught);
    }
  };
  const found = await Promise.all(unbundled.map(isThere)).finally(() => registries.close());
  return unbundled
    .filter((_, index) => !found[index])
    .map(({ source, field }) => {
      const message = `the image ${formatImageRef(source)} for ${arches.join(" and ")} is neither in the bundles nor in the registry`;
      return problem({
        code: "bundle-incomplete",
        message,
        remedy: "Export a bundle from this plan.",
        source: plan.locate(...field),
      });
    });
}
