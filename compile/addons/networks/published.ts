import { kubernetesOf } from "../../../plan/model/cluster.ts";
import type { Naming } from "../../../plan/model/image-names.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { merged } from "../../../shared/containerd/tables.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { parseImageRef } from "../../../shared/registry/reference.ts";
import { compareVersions, formatVersion, parseVersion } from "../../../shared/values/version.ts";
import { type FixedFields, fixedFieldRefusals } from "../../cluster/changes.ts";
import type { NetworkPlugin, PlannedAddon } from "../../core/addon.ts";
import { distributionOf, type Plan } from "../../core/plan.ts";
import { chartKey } from "../planned.ts";
import { isFromManifest, namedRepository, type PluginChart, type Values, valueAtDotted } from "./chart.ts";
import { publishedChecks } from "./checks.ts";
import { type PluginManifest, PublishedObjects } from "./manifest.ts";

/** A network plugin that is installed as an add-on, from what its makers publish. */
export interface PublishedPlugin extends NetworkPlugin {
  readonly chart: PluginChart;
}

/** Makes a plugin from its chart, and from what it does to a node. */
export function publishedPlugin(
  chart: PluginChart,
  onNodes: Pick<NetworkPlugin, "cniType" | "interfaces" | "leftovers">,
): PublishedPlugin {
  const tunnelPort = (kubernetes: KubernetesSpec): number | undefined => {
    const { network } = kubernetes;
    const isMoved = chart.tunnel.settings.some((path) => valueAtDotted(network.values, path) !== undefined);
    const usesTunnel = isFromManifest(kubernetes) ? chart.manifest?.usesTunnel(network) : !isMoved;
    return usesTunnel ? chart.tunnel.port : undefined;
  };
  return {
    ...onNodes,
    chart,
    setUpBy: "addon",
    makesNodesReady: true,
    hasStaticRoutes: false,
    checks: publishedChecks(chart),
    planned: (spec) =>
      isFromManifest(spec.kubernetes) ? networkManifest(spec, chart.manifest) : networkChart(spec, chart),
    takesNodeSubnets: ({ network }) => chart.takesNodeSubnets?.(network.values) ?? false,
    tunnelPort,
    carrier(kubernetes) {
      const usual = `UDP port ${chart.tunnel.port}`;
      if (tunnelPort(kubernetes)) return usual;
      const ofManifest = isFromManifest(kubernetes) ? chart.manifest?.carrier(kubernetes.network) : undefined;
      return ofManifest ?? `${usual}, or what network.values puts in its place,`;
    },
    changeRefusals: (plan, before) => [
      ...fixedFieldRefusals(fixedFields(chart, plan, before), plan, before),
      ...staleCrds(chart, plan, before),
    ],
  };
}

export function isPublished(plugin: NetworkPlugin): plugin is PublishedPlugin {
  return "chart" in plugin;
}

/** Whether the plan says which of its nodes' networks the cluster is on. */
function hasInternalAddresses({ nodes }: Spec): boolean {
  return nodes.some(({ internalAddress }) => internalAddress !== undefined);
}

/** kkctl's values for the chart, with the plan's merged over them. `addresses` are the resolved ones, by node name. */
function pluginValues(
  plugin: PluginChart,
  plan: Plan,
  naming: Naming,
  addresses?: ReadonlyMap<string, string>,
): Values {
  const kubernetes = kubernetesOf(plan);
  const { nodes } = plan.spec;
  const controlPlanes = nodes.filter(({ roles }) => roles.includes("control-plane"));
  const values = plugin.values({
    kubernetes,
    nodeCount: new Set([...controlPlanes, ...nodes.filter(({ roles }) => roles.includes("worker"))]).size,
    controlPlaneAddresses: controlPlanes
      .map(({ name, internalAddress, address }) => addresses?.get(name) ?? internalAddress ?? address)
      .sort(),
    hasInternalAddresses: hasInternalAddresses(plan.spec),
    roleLabelValue: distributionOf(plan).roleLabelValue,
    repository: (source) => namedRepository(source, naming),
  });
  return merged(values, kubernetes.network.values);
}

function networkManifest(spec: Spec, manifest: PluginManifest | undefined): PlannedAddon[] {
  const { kubernetes } = spec;
  if (!kubernetes?.network.version || !manifest) return [];
  const { network } = kubernetes;
  const tag = formatVersion(parseVersion(kubernetes.network.version));
  return [
    {
      name: network.plugin,
      namespace: manifest.namespace,
      field: ["kubernetes", "network"],
      isNetwork: true,
      manifests: [{ url: new URL(manifest.url(tag, network)) }],
      configured(text) {
        const objects = new PublishedObjects(text);
        manifest.configure(objects, tag, network, hasInternalAddresses(spec));
        return objects.text;
      },
      wait: true,
      timeout: kubernetes.readyTimeout,
      declaredImages: [],
      spareImages: [],
      pinnedImages: manifest.images(tag, network)?.map(parseImageRef),
    },
  ];
}

function networkChart(spec: Spec, plugin: PluginChart): PlannedAddon[] {
  const { kubernetes } = spec;
  if (!kubernetes) return [];
  const { version = plugin.version, values } = kubernetes.network;
  const tag = formatVersion(parseVersion(version));
  const isPinned = tag === formatVersion(parseVersion(plugin.version));
  const published = { repository: { url: new URL(plugin.repository) }, name: plugin.chart, version };
  return [
    {
      name: kubernetes.network.plugin,
      namespace: plugin.namespace,
      field: ["kubernetes", "network"],
      isNetwork: true,
      chart: {
        ...published,
        key: chartKey(published.repository, plugin.chart, isPinned ? plugin.version : version),
        apiVersions: [],
        values: (plan, naming, addresses) => [JSON.stringify(pluginValues(plugin, plan, naming, addresses))],
      },
      manifests: [],
      wait: true,
      timeout: kubernetes.readyTimeout,
      declaredImages: (plugin.startedImages?.(tag, values) ?? []).map(parseImageRef),
      spareImages: (plugin.spareImages?.(tag) ?? []).map(parseImageRef),
      pinnedImages: Object.keys(values).length === 0 ? plugin.renderedImages[tag]?.map(parseImageRef) : undefined,
    },
  ];
}

/**
 * The plugin's settings that a running cluster must keep. A chart and a manifest make other objects, so a change
 * between them would take the pods' network away.
 */
function fixedFields(chart: PluginChart, plan: Plan, before: Plan): FixedFields {
  const networkOf = (either: Plan): KubernetesSpec["network"] => kubernetesOf(either).network;
  const { manifest } = chart;
  if (!manifest || ![plan, before].every(({ spec }) => isFromManifest(spec.kubernetes))) {
    const ofChart = Object.entries(chart.fixedValues ?? {}).map(([path, usual]) => [
      `network.values.${path}`,
      (either: Plan) => String(valueAtDotted(networkOf(either).values, path) ?? usual),
    ]);
    const installFrom = (either: Plan): string => networkOf(either).installFrom ?? "chart";
    return { "network.installFrom": installFrom, ...Object.fromEntries(ofChart) };
  }
  return Object.fromEntries(
    manifest.fixedValues.map((key) => [
      `network.values.${key}`,
      (either: Plan) => String(manifest.values.parse(networkOf(either).values)[key]),
    ]),
  );
}

function staleCrds(plugin: PluginChart, plan: Plan, before: Plan): Problem[] {
  if (!plugin.upgradesCrdsFrom || [plan, before].some(({ spec }) => isFromManifest(spec.kubernetes))) return [];
  const { plugin: name, version = plugin.version } = kubernetesOf(plan).network;
  const [was, wanted] = [parseVersion(kubernetesOf(before).network.version ?? plugin.version), parseVersion(version)];
  if (wanted.minor === was.minor || compareVersions(wanted, parseVersion(plugin.upgradesCrdsFrom)) >= 0) return [];
  return [
    problem({
      code: "change-refused",
      message: `${name} ${version} would run with the CRDs of ${was.major}.${was.minor}, which Helm does not upgrade`,
      remedy: `Stay on ${was.major}.${was.minor}, or go to ${plugin.upgradesCrdsFrom} or later.`,
      source: plan.locate("kubernetes", "network", "version"),
    }),
  ];
}
