import { type Naming, nameImage } from "../../../plan/model/image-names.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { merged } from "../../../shared/containerd/tables.ts";
import { formatImageRef, parseImageRef } from "../../../shared/registry/reference.ts";
import { calico } from "./calico/index.ts";
import { type NetworkPlugin, type Values, valueAt } from "./chart.ts";
import { cilium } from "./cilium/index.ts";
import { flannel } from "./flannel/index.ts";
import { kubeOvn } from "./kube-ovn/index.ts";
import type { PluginManifest } from "./manifest.ts";

export const PLUGINS: Partial<Record<string, NetworkPlugin>> = { calico, cilium, flannel, "kube-ovn": kubeOvn };

/** The plugin that is installed as an add-on, if the plan has one. k3s brings its own Flannel. */
export function addonPluginOf(kubernetes: KubernetesSpec | undefined): NetworkPlugin | undefined {
  const plugin = kubernetes && PLUGINS[kubernetes.network.plugin];
  return plugin === flannel && kubernetes?.distribution !== "kubeadm" ? undefined : plugin;
}

export function chartPluginOf(kubernetes: KubernetesSpec | undefined): NetworkPlugin | undefined {
  return kubernetes?.network.installFrom === "manifest" ? undefined : addonPluginOf(kubernetes);
}

export function pluginManifestOf(kubernetes: KubernetesSpec | undefined): PluginManifest | undefined {
  return kubernetes?.network.installFrom === "manifest" ? addonPluginOf(kubernetes)?.manifest : undefined;
}

export function takesNodeSubnets({ network: { plugin, values } }: KubernetesSpec): boolean {
  return plugin === "bridge" || (PLUGINS[plugin]?.takesNodeSubnets?.(values) ?? false);
}

/** The UDP port that carries pods' traffic between nodes, where the plan leaves no doubt that one does. */
export function tunnelPortOf(kubernetes: KubernetesSpec): number | undefined {
  const { network, k3s } = kubernetes;
  const tunnel = PLUGINS[network.plugin]?.tunnel;
  if (!tunnel) return undefined;
  const isChanged = addonPluginOf(kubernetes)
    ? tunnel.settings.some((path) => valueAt(network.values, path) !== undefined)
    : Object.keys({ ...k3s.serverConfig, ...k3s.agentConfig }).some((key) => key.startsWith("flannel-"));
  return (pluginManifestOf(kubernetes)?.usesTunnel(network) ?? !isChanged) ? tunnel.port : undefined;
}

export function namedRepository(source: string, naming: Naming): string {
  return formatImageRef({ ...nameImage(parseImageRef(source), naming), tag: undefined });
}

/** Whether the plan says which of its nodes' networks the cluster is on. */
function hasInternalAddresses({ nodes }: Spec): boolean {
  return nodes.some(({ internalAddress }) => internalAddress !== undefined);
}

/** `addresses` are by node name, where they have been resolved. */
export function pluginValues(spec: Spec, naming: Naming, addresses?: ReadonlyMap<string, string>): Values {
  const { kubernetes, nodes } = spec;
  const plugin = chartPluginOf(kubernetes);
  if (!kubernetes || !plugin) return {};
  const controlPlanes = nodes.filter(({ roles }) => roles.includes("control-plane"));
  const values = plugin.values({
    kubernetes,
    nodeCount: new Set([...controlPlanes, ...nodes.filter(({ roles }) => roles.includes("worker"))]).size,
    controlPlaneAddresses: controlPlanes
      .map(({ name, internalAddress, address }) => addresses?.get(name) ?? internalAddress ?? address)
      .sort(),
    hasInternalAddresses: hasInternalAddresses(spec),
    repository: (source) => namedRepository(source, naming),
  });
  return merged(values, kubernetes.network.values);
}
