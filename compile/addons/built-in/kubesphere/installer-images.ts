import { posix } from "node:path";
import type { Naming } from "../../../../plan/model/image-names.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../../../../shared/registry/reference.ts";
import { formatVersion, type Version } from "../../../../shared/values/version.ts";
import { namedRepository, type Values, valueAtDotted } from "../../networks/chart.ts";

// The images that KubeSphere 3's installer starts, by the part that needs them. RELEASE stands for its version.

const NEWEST = {
  core: `kubesphere/ks-apiserver:RELEASE kubesphere/ks-console:RELEASE kubesphere/ks-controller-manager:RELEASE
    kubesphere/kubectl:v1.22.0 csiplugin/snapshot-controller:v4.0.0 mirrorgooglecontainers/defaultbackend-amd64:1.4`,
  monitoring: `kubesphere/prometheus-operator:v0.55.1 kubesphere/prometheus-config-reloader:v0.55.1
    prom/prometheus:v2.39.1 prom/alertmanager:v0.23.0 prom/node-exporter:v1.3.1 kubesphere/kube-state-metrics:v2.6.0
    kubesphere/kube-rbac-proxy:v0.11.0 kubesphere/notification-manager-operator:v2.3.0
    kubesphere/notification-manager:v2.3.0 kubesphere/notification-tenant-sidecar:v3.2.0`,
  alerting: "thanosio/thanos:v0.31.0",
  grafana: "grafana/grafana:8.3.3",
  metrics: "kubesphere/metrics-server:v0.4.2",
  redis: "redis:5.0.14-alpine haproxy:2.0.25-alpine",
  ldap: "osixia/openldap:1.3.0",
  minio: "minio/minio:RELEASE.2019-08-07T01-59-21Z minio/mc:RELEASE.2019-08-07T23-14-43Z",
  store: "kubesphere/openpitrix-jobs:v3.3.2",
  elasticsearch: "kubesphere/elasticsearch-oss:6.8.22 kubesphere/elasticsearch-curator:v5.7.6 alpine:3.14",
  opensearch: "opensearchproject/opensearch:2.6.0 kubesphere/opensearch-curator:v0.0.5 alpine:3.14",
  dashboards: "opensearchproject/opensearch-dashboards:2.6.0",
  fluentBit: "kubesphere/fluentbit-operator:v0.14.0 kubesphere/fluent-bit:v1.9.4 docker:19.03",
  logging: `kubesphere/log-sidecar-injector:v1.2.0 elastic/filebeat:6.7.0 jimmidyson/configmap-reload:v0.7.1
    alpine:3.14`,
  events: `kubesphere/kube-events-operator:v0.6.0 kubesphere/kube-events-exporter:v0.6.0
    kubesphere/kube-events-ruler:v0.6.0 jimmidyson/configmap-reload:v0.7.1`,
  auditing: "kubesphere/kube-auditing-operator:v0.2.0 kubesphere/kube-auditing-webhook:v0.2.0",
  devops: `kubesphere/devops-apiserver:ks-RELEASE kubesphere/devops-controller:ks-RELEASE
    kubesphere/devops-tools:ks-RELEASE kubesphere/ks-jenkins:v3.4.0-2.319.3-1 jenkins/inbound-agent:4.10-2
    kubesphere/s2ioperator:v3.2.1`,
  argo: `quay.io/argoproj/argocd:v2.3.3 quay.io/argoproj/argocd-applicationset:v0.4.1 ghcr.io/dexidp/dex:v2.30.2
    redis:6.2.6-alpine`,
  mesh: meshImages("1.14.6", "1.29", "v1.50"),
  federation: "kubesphere/kubefed:v0.8.1 kubesphere/tower:v0.2.1",
  edge: "kubeedge/cloudcore:v1.13.0 kubesphere/iptables-manager:v1.13.0 kubesphere/edgeservice:v0.3.0",
  gatekeeper: "openpolicyagent/gatekeeper:v3.5.2",
  topology: "weaveworks/scope:1.13.0",
  // A gateway, and a node's terminal.
  onDemand: "kubesphere/nginx-ingress-controller:v1.3.1 alpine:3.14",
};
type Parts = typeof NEWEST;

const V3_3_2: Parts = {
  ...NEWEST,
  monitoring: `kubesphere/prometheus-operator:v0.55.1 kubesphere/prometheus-config-reloader:v0.55.1
    prom/prometheus:v2.34.0 prom/alertmanager:v0.23.0 prom/node-exporter:v1.3.1 kubesphere/kube-state-metrics:v2.5.0
    kubesphere/kube-rbac-proxy:v0.11.0 kubesphere/kube-rbac-proxy:v0.8.0 kubesphere/notification-manager-operator:v1.4.0
    kubesphere/notification-manager:v1.4.0 kubesphere/notification-tenant-sidecar:v3.2.0`,
  alerting: "thanosio/thanos:v0.25.2",
  opensearch: "",
  dashboards: "",
  fluentBit: "kubesphere/fluentbit-operator:v0.13.0 kubesphere/fluent-bit:v1.8.11 docker:19.03",
  logging: NEWEST.logging.replace("v0.7.1", "v0.5.0"),
  events: NEWEST.events.replaceAll("v0.6.0", "v0.4.0").replace("v0.7.1", "v0.5.0"),
  devops: NEWEST.devops.replace("v3.4.0-2.319.3-1", "v3.3.0-2.319.1"),
  mesh: meshImages("1.11.1", "1.27", "v1.38"),
  federation: "kubesphere/kubefed:v0.8.1 kubesphere/tower:v0.2.0",
  edge: "kubeedge/cloudcore:v1.9.2 kubeedge/iptables-manager:v1.9.2 kubesphere/edgeservice:v0.2.0",
  onDemand: "kubesphere/nginx-ingress-controller:v1.1.0 alpine:3.14",
};

const V3_3_1: Parts = {
  ...V3_3_2,
  store: "kubesphere/openpitrix-jobs:v3.3.1",
  logging: V3_3_2.logging.replace("v1.2.0", "1.1"),
  devops: V3_3_2.devops.replaceAll(":ks-RELEASE", ":RELEASE"),
};

const V3_3_0: Parts = {
  ...V3_3_1,
  monitoring: V3_3_1.monitoring.replace("v2.5.0", "v2.3.0"),
  store: "kubesphere/openpitrix-jobs:v3.2.1",
};

const V3_2_1: Parts = {
  ...V3_3_0,
  monitoring: `kubesphere/prometheus-operator:v0.43.2 kubesphere/prometheus-config-reloader:v0.43.2
    prom/prometheus:v2.26.0 prom/alertmanager:v0.21.0 prom/node-exporter:v0.18.1 kubesphere/kube-state-metrics:v1.9.7
    kubesphere/kube-rbac-proxy:v0.8.0 kubesphere/notification-manager-operator:v1.4.0
    kubesphere/notification-manager:v1.4.0 kubesphere/notification-tenant-sidecar:v3.2.0`,
  alerting: "thanosio/thanos:v0.18.0",
  grafana: "grafana/grafana:7.4.3",
  elasticsearch: NEWEST.elasticsearch.replace("6.8.22", "6.7.0-1"),
  fluentBit: "kubesphere/fluentbit-operator:v0.11.0 kubesphere/fluent-bit:v1.8.3 docker:19.03",
  logging: V3_3_0.logging.replace("v0.5.0", "v0.3.0"),
  events: V3_3_0.events.replace(/v0\.[45]\.0/g, "v0.3.0"),
  devops: `kubesphere/devops-apiserver:RELEASE kubesphere/devops-controller:RELEASE kubesphere/devops-tools:RELEASE
    kubesphere/ks-jenkins:v3.2.0-2.249.1 jenkins/jnlp-slave:3.27-1 kubesphere/s2ioperator:v3.2.0`,
  argo: "",
  edge: "kubeedge/cloudcore:v1.7.2 kubesphere/edge-watcher:v0.1.1 kubesphere/edge-watcher-agent:v0.1.0",
  onDemand: "kubesphere/nginx-ingress-controller:v0.48.1",
};

const BY_RELEASE: Partial<Record<string, Parts>> = {
  "v3.2.1": V3_2_1,
  "v3.3.0": V3_3_0,
  "v3.3.1": V3_3_1,
  "v3.3.2": V3_3_2,
  "v3.4.0": NEWEST,
  "v3.4.1": NEWEST,
};
export const INSTALLER_RELEASES = Object.keys(BY_RELEASE);

/** The installer's settings for the names of its images. */
export interface InstallerNaming {
  readonly local_registry?: string;
  readonly namespace_override?: string;
}

export function installerImage(version: Version): string {
  return `docker.io/kubesphere/ks-installer:${formatVersion(version)}`;
}

/** The images that the installer starts for a configuration, and those that only a user of the console does. */
export function startedImages(version: Version, configuration: Values): { used: ImageRef[]; onDemand: ImageRef[] } {
  const release = formatVersion(version);
  const imagesOf = (parts: readonly (keyof Parts)[]): ImageRef[] => {
    const names = parts.flatMap((part) => BY_RELEASE[release]?.[part].match(/\S+/g) ?? []);
    return [...new Set(names)].map((name) => parseImageRef(name.replace(/RELEASE$/, release)));
  };
  return { used: imagesOf(partsOf(version, configuration)), onDemand: imagesOf(["onDemand"]) };
}

/**
 * The settings with which the installer names these images as the plan does. Where none do, `stray` is the name of one
 * that it would miss.
 */
export function installerNaming(
  sources: readonly ImageRef[],
  naming: Naming,
): { settings: InstallerNaming; stray?: string } {
  const repositories = sources.map((source) => formatImageRef({ ...source, tag: undefined }));
  const folder = posix.dirname(namedRepository("docker.io/kubesphere/ks-apiserver", naming));
  const flat = { local_registry: posix.dirname(folder), namespace_override: posix.basename(folder) };
  const usual = flat.namespace_override === "kubesphere" ? { local_registry: flat.local_registry } : flat;
  const strayWith = (settings: InstallerNaming): string | undefined =>
    repositories
      .map((repository) => [namedRepository(repository, naming), pulledWith(settings, repository)])
      .find(([planned, pulled]) => planned !== pulled)?.[0];
  const settings = [{}, usual, flat].find((one) => strayWith(one) === undefined) ?? usual;
  return { settings, stray: strayWith(settings) };
}

function pulledWith(
  { local_registry: registry, namespace_override: override }: InstallerNaming,
  source: string,
): string {
  if (!registry) return source;
  return [registry, override ?? posix.basename(posix.dirname(source)), posix.basename(source)].join("/");
}

/** The parts that the installer's playbooks set up for a configuration. */
function partsOf(version: Version, configuration: Values): (keyof Parts)[] {
  const at = (path: string): unknown => valueAtDotted(configuration, path);
  const has = (...parts: string[]): boolean => parts.some((part) => at(`${part}.enabled`) === true);
  const collects = has("logging", "events", "auditing");
  const searches = collects || has("servicemesh");
  const hasOwnSearch = !at("common.es.externalElasticsearchHost") && !at("common.es.externalElasticsearchUrl");
  const hasOpenSearch = searches && has("common.opensearch") && !at("common.opensearch.externalOpensearchHost");
  const wanted: Record<Exclude<keyof Parts, "onDemand">, boolean> = {
    core: true,
    monitoring: at("common.monitoring.type") !== "external",
    alerting: has("alerting"),
    grafana: has("monitoring.grafana"),
    metrics: has("metrics_server"),
    redis: has("common.redis") || at("enableHA") === true,
    ldap: has("common.openldap", "devops"),
    minio: has("devops", "openpitrix.store") && at("common.s3") === undefined,
    store: has("openpitrix.store"),
    elasticsearch: searches && hasOwnSearch && (version.minor < 4 || has("common.es")),
    opensearch: hasOpenSearch,
    dashboards: hasOpenSearch && has("common.opensearch.dashboard"),
    fluentBit: collects,
    logging: has("logging"),
    events: has("events"),
    auditing: has("auditing"),
    devops: has("devops"),
    argo: has("devops"),
    mesh: has("servicemesh"),
    federation: at("multicluster.clusterRole") === "host",
    edge: has("edgeruntime.kubeedge", "kubeedge"),
    gatekeeper: has("gatekeeper"),
    topology: at("network.topology.type") === "weave-scope",
  };
  return Object.entries(wanted).flatMap(([part, isWanted]) => (isWanted ? [part as keyof Parts] : []));
}

function meshImages(istio: string, jaeger: string, kiali: string): string {
  const tracing = ["operator", "agent", "collector", "query", "es-index-cleaner"];
  return `istio/pilot:${istio} istio/proxyv2:${istio} kubesphere/kiali-operator:${kiali}.1 kubesphere/kiali:${kiali}
    ${tracing.map((name) => `jaegertracing/jaeger-${name}:${jaeger}`).join(" ")}`;
}
