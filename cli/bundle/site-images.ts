import { registryNode } from "../../coordinator/compile/index.ts";
import { KkError, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Pull } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import { parseImageRef, storedName } from "../../shared/registry/reference.ts";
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

/** Those of the nodes' pulls that neither the bundles nor the plan's registry can serve. */
export async function pullsNotServed(
  loaded: LoadedPlan,
  bundles: BundleSet,
  pulls: readonly Pull[],
): Promise<Problem[]> {
  const { plan } = loaded;
  const bundled = new Set(
    pushablesOf(bundles, plan).flatMap(({ ref, tree }) => archesOf(tree).map((arch) => `${storedName(ref)} ${arch}`)),
  );
  const unbundled = pulls.filter(({ ref, arch }) => !bundled.has(`${ref} ${arch}`));
  if (unbundled.length === 0) return [];
  const session = await openSession(loaded, {});
  const registries = new Registries(session);
  const client = await registries.destination(registryOf(plan));
  const isThere = async (pull: Pull): Promise<boolean> => {
    const ref = parseImageRef(pull.ref);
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
    .map(({ ref, arch, source }) => {
      const message = `the image ${ref} for ${arch} is neither in the bundles nor in the registry`;
      return problem({ code: "bundle-incomplete", message, remedy: "Export a bundle from this plan.", source });
    });
}
