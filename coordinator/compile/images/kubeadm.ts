import { posix } from "node:path";
import { KkError } from "../../../shared/errors.ts";
import { formatImageRef, type ImageRef } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { Plan } from "../../plan/plan.ts";
import { inCluster } from "../target.ts";
import { tabledImages } from "./kubeadm-table.ts";
import { lastSegment, nameImage } from "./naming.ts";
import type { ResolvedImages, WantedImage } from "./source.ts";

interface ComponentImage {
  readonly imageRepository: string;
  readonly imageTag: string;
}

/** Fields of kubeadm's ClusterConfiguration that make it ask for exactly the planned names. */
export interface KubeadmImageSettings {
  readonly imageRepository: string;
  readonly dns: ComponentImage;
  readonly etcd: ComponentImage;
  /** The sandbox image's whole reference. */
  readonly pause: string;
}

/** The plan section that can set each image's tag. */
const SECTIONS: Partial<Record<string, "dns" | "etcd" | "pause">> = { coredns: "dns", etcd: "etcd", pause: "pause" };
const ON_WORKERS = ["kube-proxy", "pause", "coredns"];

export function kubeadmImages(plan: Plan, resolved?: ResolvedImages): WantedImage[] {
  const { kubernetes } = plan.spec;
  if (!kubernetes) return [];
  return (resolved?.kubeadmImages ?? tabledImages(kubernetes.version)).map((listed): WantedImage => {
    const name = lastSegment(listed);
    const section = SECTIONS[name];
    const tag = section && kubernetes[section].imageTag;
    return {
      source: tag ? { ...listed, tag } : listed,
      origin: tag ? plan.locate("kubernetes", section, "imageTag") : plan.locate("kubernetes", "version"),
      neededOn: ({ node }) =>
        inCluster(plan, node) && (ON_WORKERS.includes(name) || node.roles.includes("control-plane")),
    };
  });
}

export function kubeadmImageSettings(plan: Plan, resolved?: ResolvedImages): KubeadmImageSettings {
  const named = new Map(
    kubeadmImages(plan, resolved).map(({ source }) => [lastSegment(source), nameImage(source, plan.spec.images)]),
  );
  const refuse = (message: string): never => {
    const remedy = "Rewrite the registry that it comes from as a whole, so that its last segment stays.";
    throw new KkError({ code: "plan-invalid", message, remedy, source: plan.locate("images", "rewrite") });
  };
  const find = (name: string): ImageRef => named.get(name) ?? refuse(`kubeadm lists no ${name} image`);
  const component = (name: string): ComponentImage => ({
    imageRepository: folderOf(find(name)),
    imageTag: find(name).tag ?? "",
  });
  const { imageRepository } = component("kube-apiserver");
  for (const [name, ref] of named) {
    const hasOwnRepository = name === "coredns" || name === "etcd";
    if (lastSegment(ref) !== name || (!hasOwnRepository && folderOf(ref) !== imageRepository)) {
      refuse(`kubeadm cannot be told to pull ${name} as ${formatImageRef(ref)}`);
    }
  }
  return { imageRepository, dns: component("coredns"), etcd: component("etcd"), pause: formatImageRef(find("pause")) };
}

function folderOf({ registry, repository }: ImageRef): string {
  return posix.dirname(`${formatHostPort(registry)}/${repository}`);
}
