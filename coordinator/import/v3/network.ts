import type { Draft } from "../draft.ts";
import type { Field } from "../field.ts";
import { choosePlugin } from "../plugins.ts";
import { importPluginValues } from "./plugin-values.ts";

export function importNetwork(spec: Field, draft: Draft): void {
  const network = spec.get("network");
  importPluginValues(network, choosePlugin(network.get("plugin"), draft), draft);
  draft.copy("kubernetes.network.podCIDR", network.get("kubePodsCIDR"));
  draft.copy("kubernetes.network.serviceCIDR", network.get("kubeServiceCIDR"));
  const [maskV4, maskV6] = [spec.get("kubernetes.nodeCidrMaskSize"), spec.get("kubernetes.nodeCidrMaskSizeIPv6")];
  const hasV6 = network.get("kubePodsCIDR").peek()?.includes(":");
  draft.set("kubernetes.network.nodeMaskSize", maskV4.integer(), maskV4);
  draft.set("kubernetes.network.nodeMaskSizeV6", maskV6.integer() ?? (hasV6 ? 120 : undefined), maskV6);
}
