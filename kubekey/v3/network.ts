import type { Draft } from "../draft.ts";
import type { Field } from "../field.ts";
import type { Host } from "../hosts.ts";
import { choosePlugin } from "../plugins.ts";
import { importPluginManifest, suitsManifest } from "./plugin-manifest.ts";
import { importPluginValues } from "./plugin-values.ts";

export function importNetwork(spec: Field, draft: Draft): void {
  const network = spec.get("network");
  choosePlugin(network.get("plugin"), draft);
  draft.copy("kubernetes.network.podCIDR", network.get("kubePodsCIDR"));
  draft.copy("kubernetes.network.serviceCIDR", network.get("kubeServiceCIDR"));
  const [maskV4, maskV6] = [spec.get("kubernetes.nodeCidrMaskSize"), spec.get("kubernetes.nodeCidrMaskSizeIPv6")];
  const hasV6 = network.get("kubePodsCIDR").peek()?.includes(":");
  draft.set("kubernetes.network.nodeMaskSize", maskV4.integer(), maskV4);
  draft.set("kubernetes.network.nodeMaskSizeV6", maskV6.integer() ?? (hasV6 ? 120 : undefined), maskV6);
}

/** Call this once the registry is drafted, which decides the plugin's form. Other plugins' settings had no effect. */
export function importPluginSettings(network: Field, hosts: readonly Host[], draft: Draft): void {
  const plugin = String(draft.get("kubernetes.network.plugin"));
  for (const key of ["calico", "flannel", "kubeovn", "hybridnet"].filter((name) => name !== plugin.replace("-", ""))) {
    if (network.get(key).given) draft.note(network.get(key), `is left out, as the plugin is ${plugin}`);
  }
  if (suitsManifest(network, plugin, draft)) importPluginManifest(network, plugin, hosts, draft);
  else importPluginValues(network, plugin, draft);
}
