import { type Naming, pushTarget } from "../../../../plan/model/image-names.ts";
import type { KubeSphereSpec } from "../../../../plan/schema/built-in-addons.ts";
import { parseImageRef } from "../../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../../shared/values/host.ts";
import { formatVersion } from "../../../../shared/values/version.ts";
import type { PlannedAddon } from "../../../core/addon.ts";
import { namedRepository, splitHost, type Values } from "../../networks/chart.ts";
import { chartKey } from "../../planned.ts";
import { commonFields, secretOf } from "./common.ts";

export const CHART_NAME = "ks-core";
const REPOSITORY = { url: new URL("https://charts.kubesphere.io/main") };
const FOLDER = "docker.io/kubesphere";
const KUBECTL_TAG = "v1.27.16";

/** For each release, the version of its chart and the tag of the image that serves its extensions. */
const CHARTS: Partial<Record<string, { version: string; extensionsTag: string }>> = {
  "v4.1.2": { version: "1.1.3", extensionsTag: "latest" },
  "v4.1.3": { version: "1.1.4", extensionsTag: "v1.1.3" },
};
export const CHART_RELEASES = Object.keys(CHARTS);

/** KubeSphere 4, from its makers' chart. */
export function plannedChart(given: KubeSphereSpec): PlannedAddon {
  const tag = formatVersion(given.version);
  const { version, extensionsTag } = CHARTS[tag] ?? {};
  const rendered = [
    ...["ks-apiserver", "ks-console", "ks-controller-manager"].map((name) => `${name}:${tag}`),
    `ks-extensions-museum:${extensionsTag}`,
    `kubectl:${KUBECTL_TAG}`,
  ].map((image) => parseImageRef(`${FOLDER}/${image}`));
  return {
    ...commonFields(given),
    name: CHART_NAME,
    isNetwork: false,
    chart: {
      ...{ repository: REPOSITORY, name: CHART_NAME, version, apiVersions: [] },
      key: chartKey(REPOSITORY, CHART_NAME, version),
      values: (_, naming) => [imageValues(naming), given.values, secretValues(given)].map((one) => JSON.stringify(one)),
    },
    // They delete its CRDs, and with those every user and workspace.
    hasDestructiveHooks: true,
    manifests: [],
    wait: true,
    declaredImages: [],
    spareImages: given.images,
    pinnedImages: Object.keys(given.values).length === 0 ? rendered : undefined,
  };
}

/** Names the images that renaming cannot reach: those of hooks, and those in the settings that its controllers read. */
function imageValues(naming: Naming): Values {
  const [registry, repository] = splitHost(namedRepository(`${FOLDER}/kubectl`, naming));
  const kubectl = { image: { registry, repository } };
  const target = pushTarget(naming);
  return {
    kubectl,
    ksCRDs: { kubectl },
    nodeShell: kubectl,
    helmExecutor: kubectl,
    // With its tag `latest`, a node would ask a registry for an image that a bundle has given it.
    ksExtensionRepository: { image: { pullPolicy: "IfNotPresent" } },
    extension: target && { imageRegistry: [formatHostPort(target), target.path].filter(Boolean).join("/") },
  };
}

function secretValues({ adminPassword, jwtSecret }: KubeSphereSpec): Values {
  return { authentication: { adminPassword: secretOf(adminPassword), issuer: { jwtSecret: secretOf(jwtSecret) } } };
}
