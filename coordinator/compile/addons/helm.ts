import { formatVersion, parseVersion, type Version } from "../../../shared/values/version.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { Artifact } from "../artifact.ts";
import { chartPluginOf } from "../networks/index.ts";
import { archOfNode, isControlPlane, type Surveyed } from "../target.ts";

const DEFAULT_VERSION = parseVersion("v3.19.0");

export function helmVersionOf({ helm }: Spec): Version {
  return helm?.version ?? DEFAULT_VERSION;
}

/** `platform` is such as `linux-amd64`. */
export function helmArtifact(spec: Spec, platform: string): Artifact {
  const key = `get.helm.sh/helm-${formatVersion(helmVersionOf(spec))}-${platform}.tar.gz`;
  return { key, checksumKey: `${key}.sha256sum` };
}

export function usesHelm({ helm, addons, kubernetes }: Spec): boolean {
  return helm !== undefined || chartPluginOf(kubernetes) !== undefined || addons.some(({ chart }) => chart);
}

/** Any control plane may be the one that runs Helm. */
export function helmArtifacts(surveyed: Surveyed): Artifact[] {
  const { plan, node } = surveyed;
  return isControlPlane(node) && usesHelm(plan.spec) ? [helmArtifact(plan.spec, `linux-${archOfNode(surveyed)}`)] : [];
}
