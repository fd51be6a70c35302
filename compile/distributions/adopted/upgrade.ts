import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { lastSegment, nameImage } from "../../../plan/model/image-names.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import { hasFeature } from "../../../shared/agent-features.ts";
import { problem } from "../../../shared/errors.ts";
import type { FoundCluster, FoundNode } from "../../../shared/gen/kkctl/v1/adoption_pb.ts";
import type { Blob, Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { COREFILE_CHECKS, ignoreFlag, KUBELET_UNIT, PROGRAM_FOLDER } from "../../../shared/kubeadm.ts";
import { type ImageRef, storedName } from "../../../shared/registry/reference.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import type { Distribution } from "../../core/distribution.ts";
import type { Plan } from "../../core/plan.ts";
import { step } from "../../core/steps.ts";
import { blobOf, changesKubernetesVersion, type Surveyed, type Target } from "../../core/target.ts";
import { kubeadmImageSettings } from "../kubeadm/images.ts";
import { binary, controlPlaneAccess, programsOf } from "../kubeadm/program.ts";
import { isAdopted, isMarked } from "./nodes.ts";

/** kubeadm would pull its own choice of pause and etcd for these checks. kkctl has pulled all that the upgrade runs. */
const IMAGE_CHECKS = ["ImagePull", "CreateJob"];
const MOST_EDITS_SHOWN = 8;

/** Whether the run upgrades an adopted node. The run that adopts it never does: its plan may just be out of date. */
export function upgradesInPlace(surveyed: Surveyed): boolean {
  return isAdopted(surveyed) && isMarked(surveyed) && changesKubernetesVersion(surveyed);
}

/**
 * Decorates a distribution so that it upgrades adopted nodes as their installer would: with kubeadm, from the
 * configuration that the cluster keeps, and with each program replaced where it is.
 */
export function upgradingInPlace(inner: Distribution, cluster: FoundCluster): Distribution {
  return {
    ...inner,
    artifacts: (surveyed) =>
      upgradesInPlace(surveyed)
        ? programsOf(surveyed).map((name) => binary(surveyed, name))
        : inner.artifacts(surveyed),
    stage: (target) => {
      if (!upgradesInPlace(target)) return inner.stage(target);
      const value = { version: versionOf(target.plan), kubelet: programBlob(target, "kubelet") };
      return [step("kubelet:rehearse", { case: "kubeletRehearsal", value }, { source: sourceOf(target.plan) })];
    },
    upgrade: (target, isFirst) =>
      upgradesInPlace(target) ? [kubeadmStep(target, cluster, isFirst)] : inner.upgrade(target, isFirst),
    install: (target) =>
      upgradesInPlace(target)
        ? [...(isControlPlane(target.node) ? [] : [kubeadmStep(target, cluster, false)]), programsStep(target)]
        : inner.install(target),
  };
}

/** Whether the node needs one of kubeadm's images for an upgrade, or has it from an earlier one. */
export function neededForUpgrade(source: ImageRef, surveyed: Surveyed, cluster: FoundCluster | undefined): boolean {
  const { plan, facts } = surveyed;
  if (isAdopted(surveyed) && facts.owned.includes(`image:${storedName(nameImage(source, plan.spec.images))}`)) {
    return true;
  }
  const images = [
    ...["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    ...(cluster?.kubeProxyImage ? ["kube-proxy"] : []),
    ...(canSkipAddons(plan) ? [] : ["coredns"]),
  ];
  return changesKubernetesVersion(surveyed) && images.includes(lastSegment(source));
}

/** The version that a control plane's manifests must be compared at, if kubeadm has yet to make them anew. */
export function versionToCompareAt(surveyed: Surveyed): string | undefined {
  const running = surveyed.facts.kubernetes?.apiServerVersion;
  return upgradesInPlace(surveyed) && running !== versionOf(surveyed.plan) ? running : undefined;
}

/** Why an adopted node cannot be upgraded. */
export function upgradeRefusals(surveyed: Surveyed, found: FoundNode, cluster: FoundCluster): Problem[] {
  const { kubeletPath, manifestEdits, comparisonFailure } = found;
  const { plan, node, facts } = surveyed;
  const refuse = (message: string, remedy: string): Problem[] => [
    problem({ code: "change-refused", message, remedy, nodes: [node.name], source: sourceOf(plan) }),
  ];
  if (!hasFeature(facts, "adopted-upgrade")) {
    return refuse("the node's agent is too old to upgrade an adopted node", "Run `kkctl agent upgrade` first.");
  }
  if (kubeletPath !== `${PROGRAM_FOLDER}/kubelet`) {
    return refuse(
      `the node's kubelet is ${kubeletPath || "missing"}, and kkctl replaces only one in ${PROGRAM_FOLDER}, which no package owns`,
      "Upgrade the adopted nodes with kubeadm and their packages, and then apply this plan.",
    );
  }
  if (comparisonFailure) {
    // Once the upgrade has begun, the cluster's configuration is one that the node's older kubeadm may not read.
    const hasBegun = configurationOf(cluster).kubernetesVersion === versionOf(plan);
    return refuse(
      `it is not known whether the upgrade would undo edits of the control plane's manifests: ${comparisonFailure}`,
      hasBegun ? "Make any such edit again afterwards." : "Give the node a kubeadm of the release that it runs.",
    ).map((refusal) => ({ ...refusal, warning: hasBegun }));
  }
  if (manifestEdits.length === 0) return [];
  const more = manifestEdits.length - MOST_EDITS_SHOWN;
  return refuse(
    [
      "the control plane's manifests have edits that kubeadm's upgrade would undo:",
      ...manifestEdits.slice(0, MOST_EDITS_SHOWN),
      ...(more > 0 ? [`and ${more} more lines`] : []),
    ].join("\n"),
    `Put them into the cluster's configuration with \`kubectl -n kube-system edit configmap kubeadm-config\`, or undo them. \`kubeadm upgrade diff ${facts.kubernetes?.apiServerVersion}\` on the node shows them.`,
  );
}

/** Warns of what an upgrade does to an adopted cluster beyond its version, and of what it leaves out. */
export function upgradeWarnings(plan: Plan, cluster: FoundCluster, upgrading: readonly Surveyed[]): Problem[] {
  if (!upgrading.some(({ node }) => isControlPlane(node))) return [];
  const [was, is] = [configurationOf(cluster).imageRepository, kubeadmImageSettings(plan).imageRepository];
  const { server, kubeProxyServer, kubeProxyImage } = cluster;
  const warnings: [applies: boolean, message: string, remedy: string][] = [
    [
      was !== is,
      `the upgrade moves Kubernetes' images from ${was} to ${is}, where the plan has them`,
      "To keep their names, set images.registry, images.namespace or images.rewrite.",
    ],
    [
      upgrading.some(({ facts }) => facts.kubernetes?.stackedEtcd),
      "the upgrade leaves the adopted etcd at its release",
      "Upgrade it yourself, by the image in each control plane's etcd.yaml.",
    ],
    [
      !canSkipAddons(plan),
      "kubeadm before 1.32 cannot leave CoreDNS and kube-proxy alone: it writes their Deployment, DaemonSet and Service anew, with the plan's images",
      "Save any changes that you made to them, and make them again afterwards.",
    ],
    [
      !canSkipAddons(plan) &&
        kubeProxyImage !== "" &&
        URL.parse(kubeProxyServer)?.hostname !== URL.parse(server)?.hostname,
      `kubeadm's upgrade points kube-proxy at ${server} in place of ${kubeProxyServer}`,
      "If that does not lead to every control plane, edit the ConfigMap kube-proxy afterwards and restart its pods.",
    ],
  ];
  return warnings
    .filter(([applies]) => applies)
    .map(([, message, remedy]) => problem({ code: "adopted", message, remedy, warning: true, source: sourceOf(plan) }));
}

function kubeadmStep(target: Target, cluster: FoundCluster, isFirst: boolean): Step {
  const { plan, node, resolved } = target;
  const version = versionOf(plan);
  const { imageRepository, dns } = kubeadmImageSettings(plan, resolved);
  const leavesAddons = canSkipAddons(plan);
  const ignored = [...kubernetesOf(plan).kubeadm.ignorePreflightErrors, ...IMAGE_CHECKS];
  const value = {
    version,
    node: node.name,
    kubeadm: programBlob(target, "kubeadm"),
    args: [
      ...(isFirst ? ["upgrade", "apply", version, "--yes"] : ["upgrade", "node"]),
      "--etcd-upgrade=false",
      ...(leavesAddons ? ["--skip-phases=addon/coredns,addon/kube-proxy"] : []),
      ignoreFlag([...ignored, ...(leavesAddons ? COREFILE_CHECKS : [])]),
    ],
    ...(isControlPlane(node) && {
      controlPlane: controlPlaneAccess(target),
      kubeProxyImage: cluster.kubeProxyImage && `${imageRepository}/kube-proxy:${version}`,
      // The cluster must run the images that were proved and pulled, which have the plan's names.
      clusterFieldsJson: JSON.stringify({ imageRepository, ...(!leavesAddons && { dns }) }),
    }),
  };
  return step("kubeadm:upgrade", { case: "adoptedUpgrade", value }, { source: sourceOf(plan) });
}

function programsStep(target: Target): Step {
  // The kubelet comes last, since its version tells the next run that the node is done.
  const programs = [...programsOf(target).filter((name) => name !== "kubelet"), "kubelet"].map((name) => ({
    path: `${PROGRAM_FOLDER}/${name}`,
    blob: programBlob(target, name),
    restart: name === "kubelet" ? [KUBELET_UNIT] : [],
  }));
  const value = { version: versionOf(target.plan), programs };
  return step("kubernetes:programs", { case: "replacePrograms", value }, { source: sourceOf(target.plan) });
}

/** Whether kubeadm's upgrade has phases for its add-ons, which can be left out. */
function canSkipAddons(plan: Plan): boolean {
  return atLeast(kubernetesOf(plan).version, 1, 32);
}

function configurationOf({ kubeadmJson }: FoundCluster): { kubernetesVersion?: string; imageRepository?: string } {
  return JSON.parse(kubeadmJson) as ReturnType<typeof configurationOf>;
}

function programBlob(target: Target, name: string): Blob {
  return blobOf(target, binary(target, name).key);
}

function versionOf(plan: Plan): string {
  return formatVersion(kubernetesOf(plan).version);
}

function sourceOf(plan: Plan): Problem["source"] {
  return plan.locate("kubernetes", "version");
}
