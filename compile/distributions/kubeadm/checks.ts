import type { Check } from "../../../plan/checks/check.ts";
import type { Report } from "../../../plan/mistakes.ts";
import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { etcdPlacement } from "../../../plan/model/etcd.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { PKI } from "../../../shared/kubeadm.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { formatCidr } from "../../../shared/values/cidr.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import { rangesWithTooManySubnets, type SettingFinding, settingFindings } from "../../cluster/setting-problems.ts";
import type { Plan } from "../../core/plan.ts";
import { departuresFromCis, hardeningIsNotOverridden, oidcCaIsCertificate } from "./hardening.ts";
import { namesKubeadmCannotPull } from "./images.ts";
import { flagPaths, isWithin } from "./volumes.ts";

/** Settings that other parts of the plan are derived from, with the field that sets each. */
const RESERVED = {
  kubernetesVersion: "version",
  controlPlaneEndpoint: "endpoint",
  imageRepository: "images.registry",
  networking: "network and domain",
  dns: "dns",
  certificatesDir: "",
} as const;

export const kubeadmChecks: readonly Check[] = [
  kubeadmCanNameImages,
  versionIsSupported,
  etcdUnderSystemdFits,
  passThroughFits,
  hardeningIsNotOverridden,
  oidcCaIsCertificate,
];

/** The most host bits that kubeadm takes in a service range, up to 1.34 at least. */
const MOST_SERVICE_BITS = 20;

/** Settings that Kubernetes would take, and that kubeadm refuses or cannot carry out. */
export function kubeadmLimits(plan: Plan): Problem[] {
  const kubernetes = kubernetesOf(plan);
  return settingFindings(
    plan,
    [...rangesWithTooManySubnets(kubernetes, 4), ...serviceRanges(kubernetes)],
    [...unmountedEtcdPaths(plan, kubernetes), ...departuresFromCis(kubernetes)],
  );
}

function kubeadmCanNameImages(spec: Spec, report: Report): void {
  const [first] = namesKubeadmCannotPull(spec);
  if (!first) return;
  const remedy = "Rewrite the registry that it comes from as a whole.";
  report(["images", "rewrite"], `kubeadm cannot be told to pull ${formatImageRef(first)}`, remedy);
}

function versionIsSupported({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes || (kubernetes.version.major === 1 && atLeast(kubernetes.version, 1, 22))) return;
  if (kubernetes.distribution !== "kubeadm") return;
  const message = `Kubernetes ${formatVersion(kubernetes.version)} is not supported`;
  report(["kubernetes", "version"], message, "Use v1.22.0 or a later 1.x release.");
}

function passThroughFits({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  for (const [key, field] of Object.entries(RESERVED).filter(
    ([key]) => key in kubernetes.kubeadm.clusterConfiguration,
  )) {
    const remedy = field ? `Use the plan's own ${field}.` : "Take it out.";
    report(["kubernetes", "kubeadm", "clusterConfiguration", key], `kkctl sets ${key} itself`, remedy);
  }
}

function etcdUnderSystemdFits(spec: Spec, report: Report): void {
  const { kubernetes, nodes } = spec;
  if (kubernetes?.distribution !== "kubeadm") return;
  const { systemd, version, external } = kubernetes.etcd;
  if (systemd && external) {
    report(["kubernetes", "etcd", "systemd"], "etcd is external, so kkctl does not run it", "Take one of them out.");
  } else if (systemd && nodes.length > 0 && nodes.every(({ roles }) => !roles.includes("etcd"))) {
    const remedy = "Give the role to the nodes that should run it, such as the control planes.";
    report(["kubernetes", "etcd", "systemd"], "no node has the role etcd", remedy);
  } else if (version && etcdPlacement({ spec }) !== "dedicated") {
    const remedy = "Set `etcd.systemd: true`, or for a stacked etcd, imageTag.";
    report(["kubernetes", "etcd", "version"], "etcd does not run under systemd, so it has no release", remedy);
  }
}

function serviceRanges({ network, version }: KubernetesSpec): SettingFinding[] {
  if (atLeast(version, 1, 35)) return [];
  return network.serviceCIDR.flatMap((range): SettingFinding[] => {
    const widest = (range.family === 4 ? 32 : 128) - MOST_SERVICE_BITS;
    const message = `${formatCidr(range)} is more than kubeadm takes for services`;
    return range.prefix < widest
      ? [[["network", "serviceCIDR"], message, `Use a range of /${widest} or narrower.`]]
      : [];
  });
}

/** Finds paths in etcd's flags that its pod cannot see. kubeadm has no way to give that pod another volume. */
function unmountedEtcdPaths(plan: Plan, { etcd }: KubernetesSpec): SettingFinding[] {
  if (etcdPlacement(plan) !== "stacked") return [];
  return flagPaths(etcd.extraArgs)
    .filter(({ path }) => !isWithin(path, etcd.dataDir) && !isWithin(path, `${PKI}/etcd`))
    .map(({ flag, path }) => [
      ["etcd", "extraArgs", flag],
      `etcd's pod cannot see ${path} on the node, and loses what it writes there`,
      `Use a path in ${etcd.dataDir} or ${PKI}/etcd, or run etcd with \`etcd.systemd: true\`.`,
    ]);
}
