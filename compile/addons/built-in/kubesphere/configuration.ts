import { isControlPlane } from "../../../../plan/model/nodes.ts";
import type { KubeSphereSpec } from "../../../../plan/schema/built-in-addons.ts";
import type { Spec } from "../../../../plan/schema/document.ts";
import { merged } from "../../../../shared/containerd/tables.ts";
import { atLeast } from "../../../../shared/values/version.ts";
import type { Values } from "../../networks/chart.ts";
import { secretOf } from "./common.ts";

const OFF = { enabled: false };
/** The settings that say where images come from. They follow from the plan's `images`. */
export const NAMING_KEYS = ["local_registry", "namespace_override", "zone", "dev_tag"];

/** The `spec` of the ClusterConfiguration, but for its images' names and etcd's addresses. */
export function configurationOf(given: KubeSphereSpec, spec: Spec): Values {
  const { console: oldConsole, ...own } = withoutBlanks(given.configuration);
  for (const key of NAMING_KEYS) delete own[key];
  const authentication = { adminPassword: secretOf(given.adminPassword), jwtSecret: secretOf(given.jwtSecret) };
  return [
    defaultsOf(given, spec),
    // Before 3.2 the console's settings were at the top, where the installer now passes over them.
    oldConsole ? { common: { core: { console: oldConsole } } } : {},
    own,
    withoutBlanks({ authentication }),
  ].reduce(merged);
}

/** The playbooks fail on a setting that is absent, so a configuration that names only a few gets the others. */
function defaultsOf({ version }: KubeSphereSpec, spec: Spec): Values {
  const hasOpenSearch = version.minor >= 4;
  const search = { logMaxAge: 7 };
  const opensearch = {
    ...{ ...search, enabled: true, opensearchPrefix: "whizard", dashboard: OFF },
    ...{ externalOpensearchHost: "", externalOpensearchPort: "" },
    basicAuth: { enabled: true, username: "admin", password: "admin" },
  };
  return {
    // A node may have its images from a bundle, with no registry to ask.
    ks_image_pull_policy: "IfNotPresent",
    ...(hasSeveralMasters(spec) && { enableHA: true }),
    persistence: { storageClass: "" },
    authentication: { jwtSecret: "" },
    etcd: { monitoring: false, endpointIps: "localhost", port: 2379, tlsEnable: true },
    common: {
      core: { console: { enableMultiLogin: true, port: 30880, type: "NodePort" } },
      redis: { ...OFF, volumeSize: "2Gi" },
      openldap: { ...OFF, volumeSize: "2Gi" },
      minio: { volumeSize: "20Gi" },
      monitoring: { endpoint: "http://prometheus-operated.kubesphere-monitoring-system.svc:9090", GPUMonitoring: OFF },
      es: {
        ...{ ...search, elkPrefix: "logstash", externalElasticsearchPort: "" },
        [version.minor >= 3 ? "externalElasticsearchHost" : "externalElasticsearchUrl"]: "",
        basicAuth: { ...OFF, username: "", password: "" },
      },
      ...(hasOpenSearch && { opensearch }),
    },
    ...{ alerting: OFF, auditing: OFF, metrics_server: OFF },
    events: { ...OFF, ruler: { enabled: true, replicas: 2 } },
    devops: {
      ...{ ...OFF, jenkinsVolumeSize: "16Gi" },
      ...{ jenkinsCpuReq: 0.5, jenkinsCpuLim: 1, jenkinsMemoryReq: "4Gi", jenkinsMemoryLim: "4Gi" },
    },
    logging: { ...OFF, logsidecar: { enabled: true, replicas: 2 } },
    monitoring: { storageClass: "", gpu: { nvidia_dcgm_exporter: OFF } },
    multicluster: { clusterRole: "none" },
    network: { networkpolicy: OFF, ippool: { type: "none" }, topology: { type: "none" } },
    openpitrix: { store: OFF },
    // Without `istio` and `terminal`, the installer replaces the whole object with one that has them.
    servicemesh: {
      ...OFF,
      istio: { components: { ingressGateways: [{ name: "istio-ingressgateway", ...OFF }], cni: OFF } },
    },
    terminal: { timeout: 600 },
  };
}

/** The installer's own test for running replicas with Redis. Its answer is written down, so that the images are known. */
function hasSeveralMasters({ kubernetes, nodes }: Spec): boolean {
  const hasRole = kubernetes && (kubernetes.distribution === "k3s" || !atLeast(kubernetes.version, 1, 24));
  return hasRole === true && nodes.filter(isControlPlane).length > 1;
}

/** Drops the keys that have no value, as one does whose settings are all commented out. */
function withoutBlanks(values: Values): Record<string, unknown> {
  const entries = Object.entries(values).flatMap(([key, value]) => {
    if (value === null || value === undefined) return [];
    return [[key, typeof value === "object" && !Array.isArray(value) ? withoutBlanks(value as Values) : value]];
  });
  return Object.fromEntries(entries);
}
