import type { BundleContents, PackageSet } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { Package } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { type ImageRef, parseImageRef, storedName } from "../../../shared/registry/reference.ts";
import { isRelease } from "../../../shared/values/os-release.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import type { FieldPath, Plan } from "../../plan/plan.ts";
import { pushTarget } from "../images/naming.ts";
import { isK3s } from "../k3s/scope.ts";
import { step } from "../steps.ts";
import { archOfNode, type Target } from "../target.ts";

/** Puts a bundled image straight into containerd, in place of its pull. A plan with a registry pulls from there. */
export function importStep(name: ImageRef, field: FieldPath, target: Target): Step | undefined {
  const { plan, resolved } = target;
  if (pushTarget(plan.spec.images)) return undefined;
  const ref = storedName(name);
  const image = resolved.bundle?.images.find(({ source, arch }) => source === ref && arch === archOfNode(target));
  return (
    image &&
    step(
      `image:${ref}`,
      { case: "importedImage", value: { ref, image, k3s: isK3s(plan.spec) } },
      { source: plan.locate(...field) },
    )
  );
}

export function bundledKubeadmImages({ spec }: Plan, bundle: BundleContents | undefined): ImageRef[] | undefined {
  return spec.kubernetes && bundle?.kubeadmImages[formatVersion(spec.kubernetes.version)]?.names.map(parseImageRef);
}

/** Gives a step that installs packages the bundles' repository, if that has them all. */
export function withBundledPackages(planned: Step, target: Target): Step {
  const { kind } = planned;
  if (kind.case !== "packages" || notBundled(kind.value.packages, target).length > 0) return planned;
  return { ...planned, kind: { ...kind, value: { ...kind.value, repository: packageSetOf(target)?.files ?? [] } } };
}

export function notBundled(packages: readonly Pick<Package, "name" | "version">[], target: Target): string[] {
  const bundled = packageSetOf(target)?.packages ?? [];
  return packages.map(packageLabel).filter((label) => !bundled.includes(label));
}

export function packageLabel({ name, version }: Pick<Package, "name" | "version">): string {
  return version ? `${name}=${version}` : name;
}

/** The set for 9.4 is preferred to the one for 9. */
function packageSetOf(target: Target): PackageSet | undefined {
  const { osId = "", osVersion = "", packageManager } = target.facts.host ?? {};
  return target.resolved.bundle?.packageSets
    .filter(({ manager }) => (manager === "apt") === (packageManager === "apt"))
    .filter((set) => set.arch === archOfNode(target) && isRelease({ os: osId, version: osVersion }, set))
    .sort((a, b) => b.version.length - a.version.length)[0];
}
