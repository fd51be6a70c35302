import type { Report } from "../../../plan/mistakes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import { beyondKubeadm } from "./images.ts";

export function kubeadmCanNameImages(spec: Spec, report: Report): void {
  const [first] = beyondKubeadm(spec);
  if (!first) return;
  const remedy = "Rewrite the registry that it comes from as a whole.";
  report(["images", "rewrite"], `kubeadm cannot be told to pull ${formatImageRef(first)}`, remedy);
}

/** Settings that other parts of the plan are derived from, with the field that sets each. */
const RESERVED = {
  kubernetesVersion: "version",
  controlPlaneEndpoint: "endpoint",
  imageRepository: "images.registry",
  networking: "network and domain",
  dns: "dns",
  certificatesDir: "",
} as const;

export function versionIsSupported({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes || (kubernetes.version.major === 1 && atLeast(kubernetes.version, 1, 22))) return;
  if (kubernetes.distribution !== "kubeadm") return;
  const message = `Kubernetes ${formatVersion(kubernetes.version)} is not supported`;
  report(["kubernetes", "version"], message, "Use v1.22.0 or a later 1.x release.");
}

export function passThroughFits({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  for (const [key, field] of Object.entries(RESERVED).filter(
    ([key]) => key in kubernetes.kubeadm.clusterConfiguration,
  )) {
    const remedy = field ? `Use the plan's own ${field}.` : "Take it out.";
    report(["kubernetes", "kubeadm", "clusterConfiguration", key], `kkctl sets ${key} itself`, remedy);
  }
}
