import { posix } from "node:path";
import { etcdPlacement } from "../../../plan/model/etcd.ts";
import { lastSegment, nameImage } from "../../../plan/model/image-names.ts";
import { inCluster } from "../../../plan/model/nodes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import { KkError } from "../../../shared/errors.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { Plan } from "../../core/plan.ts";
import type { ResolvedImages, WantedImage } from "../../core/target.ts";
import { imagesFromTable } from "./image-table.ts";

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
const WITH_OWN_REPOSITORY = ["coredns", "etcd"];

export function kubeadmImages(spec: Spec, resolved?: ResolvedImages): WantedImage[] {
  const isStacked = etcdPlacement({ spec }) === "stacked";
  return configuredImages(spec, resolved).filter(({ source }) => isStacked || lastSegment(source) !== "etcd");
}

export function kubeadmImageSettings({ spec }: Plan, resolved?: ResolvedImages): KubeadmImageSettings {
  const named = namedImages(spec, resolved);
  const find = (name: string): ImageRef => {
    const ref = named.get(name);
    if (ref) return ref;
    throw new KkError({ code: "internal", message: `kubeadm lists no ${name} image`, remedy: "Report it." });
  };
  const component = (name: string): ComponentImage => ({
    imageRepository: folderOf(find(name)),
    imageTag: find(name).tag ?? "",
  });
  return {
    imageRepository: folderOf(find("kube-apiserver")),
    dns: component("coredns"),
    etcd: component("etcd"),
    pause: formatImageRef(find("pause")),
  };
}

/** Planned names that kubeadm's configuration cannot express: it fixes each last segment, and has one folder for most. */
export function namesKubeadmCannotPull(spec: Spec): ImageRef[] {
  const named = [...namedImages(spec)];
  const shared = named.map(([, ref]) => folderOf(ref))[0];
  return named
    .filter(
      ([name, ref]) => lastSegment(ref) !== name || !(WITH_OWN_REPOSITORY.includes(name) || folderOf(ref) === shared),
    )
    .map(([, ref]) => ref);
}

/** The images in kubeadm's configuration. They include etcd's, even where no pod runs it. */
function configuredImages({ kubernetes }: Spec, resolved?: ResolvedImages): WantedImage[] {
  if (kubernetes?.distribution !== "kubeadm") return [];
  return (resolved?.kubeadmImages ?? imagesFromTable(kubernetes.version)).map((listed): WantedImage => {
    const name = lastSegment(listed);
    const section = SECTIONS[name];
    const tag = section && kubernetes[section].imageTag;
    const publisher = section && section !== "pause" ? kubernetes[section].imageSource : undefined;
    const image = publisher ? parseImageRef(posix.join(formatHostPort(publisher), publisher.path, name)) : listed;
    const source = { ...image, tag: tag ?? listed.tag };
    return {
      source,
      field: tag ? ["kubernetes", section, "imageTag"] : ["kubernetes", "version"],
      neededOn: ({ plan, node }) =>
        inCluster(plan, node) && (ON_WORKERS.includes(name) || node.roles.includes("control-plane")),
    };
  });
}

function namedImages(spec: Spec, resolved?: ResolvedImages): Map<string, ImageRef> {
  return new Map(
    configuredImages(spec, resolved).map(({ source }) => [lastSegment(source), nameImage(source, spec.images)]),
  );
}

function folderOf({ registry, repository }: ImageRef): string {
  return posix.dirname(`${formatHostPort(registry)}/${repository}`);
}
