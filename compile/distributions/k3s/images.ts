import { posix } from "node:path";
import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { nameImage } from "../../../plan/model/image-names.ts";
import { inCluster } from "../../../plan/model/nodes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../../../shared/registry/reference.ts";
import type { Surveyed, WantedImage } from "../../core/target.ts";
import { isK3s } from "./unit.ts";

const PAUSE = "docker.io/rancher/mirrored-pause:3.6";

/** Which component each image belongs to, by the end of its name. */
const COMPONENTS = {
  traefik: /traefik$/,
  servicelb: /klipper-lb$/,
  "local-storage": /(local-path-provisioner|busybox)$/,
  "metrics-server": /metrics-server$/,
  runtimes: undefined,
} as const;

/** Whether k3s's images come from its air-gap archive. That is the default, as only a release knows its own tags. */
export function usesArchive({ k3s }: KubernetesSpec): boolean {
  return k3s.images.length === 0;
}

/** Whether the sandbox image is pulled, and so named in config.yaml. Otherwise it is the archive's. */
export function pullsPause(kubernetes: KubernetesSpec): boolean {
  return !usesArchive(kubernetes) || kubernetes.pause.imageTag !== undefined;
}

export function pauseImage({ k3s, pause }: KubernetesSpec): ImageRef {
  const listed = k3s.images.find(isPause) ?? parseImageRef(PAUSE);
  return pause.imageTag ? { ...listed, tag: pause.imageTag, digest: undefined } : listed;
}

/** The sandbox image under the name that nodes have it by. */
export function pauseOnNodes({ plan }: Surveyed): string {
  const kubernetes = kubernetesOf(plan);
  const source = pauseImage(kubernetes);
  return formatImageRef(pullsPause(kubernetes) ? nameImage(source, plan.spec.images) : source);
}

export function k3sImages(spec: Spec): WantedImage[] {
  const { kubernetes } = spec;
  if (!kubernetes || !isK3s(spec)) return [];
  const { disable, images } = kubernetes.k3s;
  const everywhere = ({ plan, node }: Surveyed): boolean => inCluster(plan, node);
  const pause: WantedImage = {
    source: pauseImage(kubernetes),
    field: kubernetes.pause.imageTag ? ["kubernetes", "pause", "imageTag"] : ["kubernetes", "version"],
    neededOn: (node) => pullsPause(kubernetes) && everywhere(node),
  };
  const others = images
    .map(
      (source, index): WantedImage => ({ source, field: ["kubernetes", "k3s", "images", index], neededOn: everywhere }),
    )
    .filter(({ source }) => !isPause(source) && !disable.some((name) => COMPONENTS[name]?.test(source.repository)));
  return [pause, ...others];
}

/**
 * The folder that replaces `rancher` in the names of k3s's images, if the plan changes more than their host. k3s can
 * set only the host by itself, so it then pulls them through a mirror of docker.io that rewrites the path.
 */
export function mirroredFolder({ images }: Spec): string | undefined {
  const source = parseImageRef(PAUSE);
  const { repository } = nameImage(source, images);
  if (!images.registry || repository === source.repository) return undefined;
  return posix.relative(`/${images.registry.path}`, `/${posix.dirname(repository)}`);
}

function isPause({ repository }: ImageRef): boolean {
  return /[-/]pause$/.test(repository);
}
